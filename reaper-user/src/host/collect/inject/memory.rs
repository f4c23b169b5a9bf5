//! Finds two things in the adopter's memory: code that calls rt_sigreturn, and room for a frame.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

use super::frame::FRAME_BYTES;
use crate::host::collect::Refusal;
use crate::host::collect::status::Status;

/// `mov $15, %rax; syscall` and its short form, as in every C library and in Go's runtime.
const SIGNAL_RETURNS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
const LONGEST_CODE: usize = SIGNAL_RETURNS[0].len();
const SEARCH_STEP: usize = 64 * 1024;
const MAX_SEARCHED_BYTES: usize = 256 << 20;
/// A function may keep data this far below the stack pointer.
const RED_ZONE: u64 = 128;

static ZEROES: [u8; FRAME_BYTES] = [0; FRAME_BYTES];

pub struct Memory {
    /// Stays with the address space that it was opened on, and reads as empty after an exec.
    file: File,
    pub signal_return: Range<u64>,
    /// From the mapping below the main stack to the stack's lowest page.
    stack_gap: Range<u64>,
    stack_kib: u32,
}

impl Memory {
    /// Runs before any pause: it allocates, and can take long.
    pub fn survey(thread: u32) -> Result<Self, Refusal> {
        let file = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))?;
        // Before the map, so that growth in between puts a frame too low, never too high.
        let stack_kib = Status::of(thread)?.number("VmStk")?;
        let maps = fs::read(format!("/proc/{thread}/maps"))?;
        let maps = String::from_utf8_lossy(&maps);
        let mappings: Vec<_> = maps.lines().filter_map(Mapping::parse).collect();
        let stack = mappings.windows(2).find(|pair| pair[1].name == "[stack]");
        let stack_gap = stack.map(|pair| pair[0].range.end..pair[1].range.start);
        let signal_return = find_signal_return(&file, mappings).ok_or(Refusal::NoSignalReturn)?;
        Ok(Self {
            file,
            signal_return,
            stack_gap: stack_gap.ok_or(Refusal::NoStackRoom)?,
            stack_kib,
        })
    }

    pub fn check_unchanged(&self) -> Result<(), Refusal> {
        let code = self.read::<[u8; LONGEST_CODE]>(self.signal_return.start);
        code.ok().and_then(|code| signal_return_length(&code)).map(drop).ok_or(Refusal::Changed)
    }

    /// Room at the very end of the main stack, whose thread must be stopped or dead. `None` while
    /// the thread works there.
    ///
    /// Room below the stack pointer would not do: a goroutine's or coroutine's stack can end just
    /// there. If the stack's end is all zeroes, no call has ever been made from it. Otherwise the
    /// stack is grown, by reading below it.
    pub fn room(&self, status: &Status, stack_pointer: u64) -> Result<Option<u64>, Refusal> {
        let grown = u64::from(status.number("VmStk")?.saturating_sub(self.stack_kib)) * 1024;
        let end = self.stack_gap.end.saturating_sub(grown);
        let mut content = [0; FRAME_BYTES];
        let mut refusal = Err(Refusal::NoStackRoom);
        for room in [end, end.saturating_sub(FRAME_BYTES as u64)] {
            if (self.stack_gap.start..room + FRAME_BYTES as u64 + RED_ZONE).contains(&stack_pointer)
            {
                refusal = Ok(None);
            } else if room > self.stack_gap.start
                && self.file.read_exact_at(&mut content, room).is_ok()
                && content == ZEROES
            {
                return Ok(Some(room));
            }
        }
        refusal
    }

    pub fn fill(&self, room: u64, frame: &[u8; FRAME_BYTES]) -> Result<(), Refusal> {
        self.file.write_all_at(frame, room).map_err(|error| match error.kind() {
            ErrorKind::WriteZero => Refusal::Changed,
            _ => error.into(),
        })
    }

    pub fn wipe(&self, room: u64) -> Result<(), Refusal> {
        self.fill(room, &ZEROES)
    }

    pub fn read<T: Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.file.read_exact_at(bytemuck::bytes_of_mut(&mut value), address).map(|()| value)
    }
}

struct Mapping<'a> {
    range: Range<u64>,
    permissions: &'a str,
    name: &'a str,
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let address = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            range: address(start)?..address(end)?,
            permissions: fields.next()?,
            name: fields.nth(3).unwrap_or_default().trim_start(),
        })
    }
}

fn find_signal_return(memory: &File, mut mappings: Vec<Mapping>) -> Option<Range<u64>> {
    // Generated code can change under us, so only files count. A C library is the likeliest.
    mappings.retain(|mapping| mapping.permissions == "r-xp" && mapping.name.starts_with('/'));
    mappings
        .sort_by_key(|code| !["/libc.", "/libc-", "/ld-"].iter().any(|c| code.name.contains(c)));
    let steps = mappings.iter().flat_map(|Mapping { range, .. }| {
        range.clone().step_by(SEARCH_STEP).map(|start| (start, (range.end - start) as usize))
    });
    let mut buffer = vec![0; SEARCH_STEP + LONGEST_CODE];
    steps.take(MAX_SEARCHED_BYTES / SEARCH_STEP).find_map(|(start, remaining)| {
        let code = &mut buffer[..remaining.min(SEARCH_STEP + LONGEST_CODE)];
        memory.read_exact_at(code, start).ok()?;
        let mut places = (start..).zip(code.windows(LONGEST_CODE));
        places.find_map(|(address, code)| Some(address..address + signal_return_length(code)?))
    })
}

fn signal_return_length(code: &[u8]) -> Option<u64> {
    SIGNAL_RETURNS.iter().find(|form| code.starts_with(form)).map(|form| form.len() as u64)
}
