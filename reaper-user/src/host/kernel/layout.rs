//! Fills in the table of offsets for the running kernel.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use reaper_common::layout::{ABSENT, FACTS, Fact, SOURCES, Source};

use super::btf::Btf;

/// A kernel's BTF is about 5 MiB.
const MAX_BTF_BYTES: u64 = 128 << 20;

pub struct Layout(pub(super) [u32; FACTS]);

impl Layout {
    pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

    pub fn of_running_kernel() -> Result<Self> {
        let path = Self::KERNEL_BTF;
        let bytes =
            crate::host::files::read_at_most(Path::new(path), MAX_BTF_BYTES).map_err(|error| {
                anyhow!(
                    "cannot read the kernel's type information (BTF) at {path}: {error}. \
                 Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys"
                )
            })?;
        let btf = Btf::parse(&bytes).map_err(|error| {
            anyhow!("cannot use {path}: {error}. It must be the running kernel's own BTF")
        })?;
        let mut table = [ABSENT; FACTS];
        for (slot, &(source, is_required)) in table.iter_mut().zip(SOURCES) {
            let found = look_up(&btf, source).or((!is_required).then_some(ABSENT));
            *slot = found.with_context(|| {
                format!(
                    "this kernel has no {}, which reaper reads. \
                     Use a 64-bit Linux from 5.10 on, or a newer reaper if the kernel is newer",
                    describe(source)
                )
            })?;
        }
        Ok(Self(table))
    }

    pub(super) fn has(&self, optional: Fact) -> bool {
        self.0[optional as usize] != ABSENT
    }
}

fn look_up(btf: &Btf<'_>, source: Source) -> Option<u32> {
    match source {
        Source::Member(owner, names, size) => names
            .split('|')
            .filter_map(|path| btf.member(owner, path))
            .find(|member| member.size.is_some_and(|found| size == 0 || found == size))
            .map(|member| member.bit_offset / 8),
        Source::Bit(owner, name) => btf.member(owner, name).map(|member| member.bit_offset),
        Source::Size(name) => btf.size(name),
        Source::Enumerator(owner, name) => btf.enumerator(owner, name),
        Source::Typedef(name) => btf.has_typedef(name).then_some(0),
    }
}

fn describe(source: Source) -> String {
    match source {
        Source::Member(owner, name, 0) | Source::Bit(owner, name) => format!("{owner}.{name}"),
        Source::Member(owner, name, size) => format!("{owner}.{name} of {size} bytes"),
        Source::Size(name) => format!("struct {name}"),
        Source::Enumerator(_, name) | Source::Typedef(name) => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use btfparse::{Offset, Readable, TypeInformation};

    use super::*;

    struct Bytes(Vec<u8>);

    impl Readable for Bytes {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
            Ok(())
        }
    }

    #[test]
    fn every_offset_agrees_with_another_reader() {
        let layout = Layout::of_running_kernel().unwrap();
        let other =
            TypeInformation::new(&Bytes(std::fs::read(Layout::KERNEL_BTF).unwrap())).unwrap();
        // `id_of` may give a function of the same name.
        let id = |name: &str| {
            let is_it = |(id, variant): &(&u32, &btfparse::TypeVariant)| {
                matches!(variant, btfparse::TypeVariant::Struct(_))
                    && other.name_of(**id).as_deref() == Some(name)
            };
            other.get().iter().find(is_it).map(|(id, _)| *id)
        };
        let bits = |owner, path| match other.offset_of(id(owner)?, path).ok()?.1 {
            Offset::ByteOffset(bytes) => Some(bytes * 8),
            Offset::BitOffsetAndSize(bits, _) => Some(bits),
        };
        for (&ours, &(source, _)) in layout.0.iter().zip(SOURCES) {
            let theirs = match source {
                Source::Member(owner, names, _) => {
                    names.split('|').find_map(|path| bits(owner, path)).map(|bits| bits / 8)
                }
                Source::Bit(owner, name) => bits(owner, name),
                Source::Size(name) => Some(other.size_of(id(name).unwrap()).unwrap() as u32),
                Source::Typedef(name) => other.id_of(name).map(|_| 0),
                Source::Enumerator(..) => continue,
            };
            assert_eq!(ours, theirs.unwrap_or(ABSENT), "{source:?}");
        }
    }
}
