//! Reads member offsets from BTF in place. The crates that can do this copy every type into
//! objects first, which takes 63 MiB for a kernel.

use anyhow::{Context, Result, bail, ensure};

const MAGIC: u16 = 0xeb9f;
/// Bounds every walk, since a damaged file can hold cycles.
const MAX_DEPTH: usize = 16;
const MAX_MEMBERS_VISITED: usize = 100_000;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION_PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts. Ids count from 1.
    starts: Vec<u32>,
    /// The structs and enums that have a name.
    named: rustc_hash::FxHashMap<&'a [u8], u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub bit_offset: u32,
    /// In bytes; `None` for a bitfield or a type that has no size.
    pub size: Option<u32>,
    type_id: u32,
}

#[derive(Clone, Copy)]
struct Type {
    start: usize,
    name: u32,
    kind: u32,
    entries: usize,
    has_bitfields: bool,
    size_or_type: u32,
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "it does not start like BTF");
        let section = |at| {
            let start = word(bytes, 4)? as usize + word(bytes, at)? as usize;
            bytes.get(start..start + word(bytes, at + 4)? as usize)
        };
        let (types, strings) = section(8).zip(section(16)).context("it is cut short")?;
        let mut btf = Self { types, strings, starts: Vec::new(), named: <_>::default() };
        let mut start = 0;
        while start < types.len() {
            let found = btf.type_at(start).context("its last type is cut short")?;
            btf.starts.push(start as u32);
            if matches!(found.kind, STRUCT | ENUM) && found.name != 0 {
                btf.named.entry(btf.name(found.name)).or_insert(btf.starts.len() as u32);
            }
            start += 12;
            start += match found.kind {
                INT | VARIABLE | DECLARATION_TAG => 4,
                ARRAY => 12,
                STRUCT | UNION | SECTION | ENUM64 => 12 * found.entries,
                ENUM | FUNCTION_PROTOTYPE => 8 * found.entries,
                ..=ENUM64 => 0,
                kind => bail!("it has a type of kind {kind}, which is newer than this reaper"),
            };
        }
        Ok(btf)
    }

    /// `path` steps through embedded structs with `.`; anonymous ones are searched unasked.
    pub fn member(&self, owner: &str, path: &str) -> Option<Member> {
        let mut found =
            Member { bit_offset: 0, size: None, type_id: *self.named.get(owner.as_bytes())? };
        for name in path.split('.') {
            let mut budget = MAX_MEMBERS_VISITED;
            let inner = self.search(found.type_id, name.as_bytes(), MAX_DEPTH, &mut budget)?;
            found = Member { bit_offset: found.bit_offset.checked_add(inner.bit_offset)?, ..inner };
        }
        Some(found)
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        self.size_of(*self.named.get(name.as_bytes())?, MAX_DEPTH)
    }

    pub fn enumerator(&self, owner: &str, name: &str) -> Option<u32> {
        let owner = self.resolve(*self.named.get(owner.as_bytes())?).filter(|t| t.kind == ENUM)?;
        let is_it =
            |&at: &usize| word(self.types, at).map(|n| self.name(n)) == Some(name.as_bytes());
        let at = (0..owner.entries).map(|index| owner.start + 12 + 8 * index).find(is_it)?;
        word(self.types, at + 4)
    }

    pub fn has_typedef(&self, name: &str) -> bool {
        let mut types = self.starts.iter().filter_map(|&start| self.type_at(start as usize));
        types.any(|found| found.kind == TYPEDEF && self.name(found.name) == name.as_bytes())
    }

    fn search(&self, id: u32, name: &[u8], depth: usize, budget: &mut usize) -> Option<Member> {
        let owner = self.resolve(id).filter(|owner| matches!(owner.kind, STRUCT | UNION))?;
        (0..owner.entries).find_map(|index| {
            *budget = budget.checked_sub(1)?;
            let field = |n: usize| word(self.types, owner.start + 12 + 12 * index + 4 * n);
            let (own_name, type_id, place) = (field(0)?, field(1)?, field(2)?);
            let (bit_offset, width) =
                if owner.has_bitfields { (place & 0xff_ffff, place >> 24) } else { (place, 0) };
            if own_name == 0 {
                let inner = self.search(type_id, name, depth.checked_sub(1)?, budget)?;
                Some(Member { bit_offset: bit_offset.checked_add(inner.bit_offset)?, ..inner })
            } else {
                let size = || self.size_of(type_id, MAX_DEPTH).filter(|_| width == 0);
                (self.name(own_name) == name).then(|| Member { bit_offset, size: size(), type_id })
            }
        })
    }

    fn size_of(&self, id: u32, depth: usize) -> Option<u32> {
        let found = self.resolve(id)?;
        match found.kind {
            INT | STRUCT | UNION | ENUM | ENUM64 => Some(found.size_or_type),
            POINTER => Some(8),
            ARRAY => self
                .size_of(word(self.types, found.start + 12)?, depth.checked_sub(1)?)?
                .checked_mul(word(self.types, found.start + 20)?),
            _ => None,
        }
    }

    /// Looks through typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type> {
        for _ in 0..MAX_DEPTH {
            let found = self.type_at(*self.starts.get(id.checked_sub(1)? as usize)? as usize)?;
            if !matches!(found.kind, TYPEDEF..=RESTRICT | TYPE_TAG) {
                return Some(found);
            }
            id = found.size_or_type;
        }
        None
    }

    fn type_at(&self, start: usize) -> Option<Type> {
        let info = word(self.types, start + 4)?;
        Some(Type {
            start,
            name: word(self.types, start)?,
            kind: info >> 24 & 0x7f,
            entries: (info & 0xff_ffff) as usize,
            has_bitfields: info >> 31 == 1,
            size_or_type: word(self.types, start + 8)?,
        })
    }

    fn name(&self, offset: u32) -> &'a [u8] {
        reaper_core::text::until_nul(self.strings.get(offset as usize..).unwrap_or_default())
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `typedef int t; struct s { t a; union { int b; int flag:1 @ bit 3; }; }; enum e { x = 7 };`
    fn sample() -> Vec<u8> {
        let strings = b"\0t\0s\0a\0b\0flag\0e\0x\0";
        let types = [
            &[0, INT << 24, 4, 32][..],
            &[1, TYPEDEF << 24, 1],
            &[0, 1 << 31 | UNION << 24 | 2, 4, 7, 1, 0, 9, 1, 1 << 24 | 3],
            &[3, STRUCT << 24 | 2, 8, 5, 2, 0, 0, 3, 32],
            &[14, ENUM << 24 | 1, 4, 16, 7],
        ]
        .concat();
        let length = types.len() as u32 * 4;
        let header = [0x1_0000 | u32::from(MAGIC), 24, 0, length, length, strings.len() as u32];
        let words = header.iter().chain(&types).flat_map(|word| word.to_ne_bytes());
        words.chain(*strings).collect()
    }

    #[test]
    fn finds_members_through_typedefs_and_anonymous_unions() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        let place = |name| btf.member("s", name).map(|member| (member.bit_offset, member.size));
        assert_eq!(place("a"), Some((0, Some(4))));
        assert_eq!(place("b"), Some((32, Some(4))));
        assert_eq!(place("flag"), Some((35, None)));
        assert_eq!(place("missing"), None);
        assert_eq!((btf.size("s"), btf.enumerator("e", "x")), (Some(8), Some(7)));
    }

    proptest! {
        #![proptest_config(crate::seeded(4000))]

        #[test]
        fn damage_never_panics_or_hangs(
            edits in prop::collection::vec((0..160usize, prop_oneof![0..6u8, any::<u8>()]), 1..6),
            cut in 0..8usize,
        ) {
            let mut bytes = sample();
            for (at, byte) in edits {
                let at = at % bytes.len();
                bytes[at] = byte;
            }
            bytes.truncate(bytes.len() - cut.saturating_sub(5));
            if let Ok(btf) = Btf::parse(&bytes) {
                let _ = (btf.member("s", "flag"), btf.size("s"), btf.enumerator("e", "x"));
                prop_assert_eq!(btf.member("s", "no.such.member"), None);
            }
        }
    }
}
