//! Makes untrusted bytes harmless. Every name and path passes through here on its way in, so
//! nothing downstream has to remember to escape for a terminal or a log.

use std::fmt::Write;

/// Spells control characters, invisible formatting and invalid UTF-8 as `\xNN`, one per byte.
/// A backslash that could be read as such an escape is escaped too, so [`raw`] can undo it.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            if is_unsafe(character) || escaped_byte(&valid.as_bytes()[at..]).is_some() {
                escape(character.encode_utf8(&mut [0; 4]).as_bytes(), &mut text);
            } else {
                text.push(character);
            }
        }
        escape(chunk.invalid(), &mut text);
    }
    text
}

/// The bytes that [`printable`] was given.
pub fn raw(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some(&first) = rest.first() {
        let (byte, width) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[width..];
    }
    bytes
}

/// The part of a C string buffer before its terminator.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// `1 zombie`, `2 zombies`, `3 processes`.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// `512 KiB`, `14.2 GiB`.
pub fn size(bytes: u64) -> String {
    match bytes >> 10 {
        kibibytes @ ..1024 => format!("{kibibytes} KiB"),
        kibibytes @ ..0x10_0000 => format!("{} MiB", kibibytes >> 10),
        kibibytes => format!("{:.1} GiB", kibibytes as f64 / f64::from(1 << 20)),
    }
}

/// NUL-separated arguments, each made printable.
pub fn arguments(command_line: &[u8]) -> Vec<String> {
    let words = command_line.split_inclusive(|&byte| byte == 0);
    words.map(|word| printable(until_nul(word))).collect()
}

pub fn shown_path(path: &std::path::Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

fn escape(bytes: &[u8], text: &mut String) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

/// The byte that an escape at the start of `bytes` stands for. Escapes of plain characters are
/// never written here, which leaves systemd's `\x2d` in unit names as it is.
fn escaped_byte(bytes: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *bytes else {
        return None;
    };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = u8::try_from(digit(high)? * 16 + digit(low)?).ok()?;
    (byte == b'\\' || !(b' '..=b'~').contains(&byte)).then_some(byte)
}

fn is_unsafe(character: char) -> bool {
    // The ranges are zero-width marks, line separators and bidirectional overrides.
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hostile_bytes_become_plain_text() {
        assert_eq!(printable(b"\x1b[2J\n\xff"), r"\x1b[2J\x0a\xff");
        assert_eq!(printable("a\u{202e}b".as_bytes()), r"a\xe2\x80\xaeb");
        assert_eq!(printable(br"\x1b"), r"\x5cx1b");
    }

    #[test]
    fn ordinary_names_are_unchanged() {
        for name in ["naïve \"app\"", r"serial\x2dgetty.service", "日本語.py"] {
            assert_eq!(printable(name.as_bytes()), name);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn escaping_is_safe_and_reversible(
            bytes in prop::collection::vec(
                prop_oneof![any::<u8>(), prop::sample::select(br"\x015cb".to_vec())],
                0..24,
            )
        ) {
            let text = printable(&bytes);
            prop_assert!(!text.chars().any(is_unsafe));
            prop_assert_eq!(raw(&text), bytes);
        }
    }
}
