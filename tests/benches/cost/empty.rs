//! Four programs that only return, on the tracepoints of a lifecycle. No observer can cost less.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};

use reaper_tests::usage::open_bpf;

const TRACEPOINTS: [&CStr; 4] =
    [c"sched_process_fork", c"sched_process_exit", c"sched_process_free", c"signal_generate"];
const BPF_PROG_LOAD: u32 = 5;
const BPF_RAW_TRACEPOINT_OPEN: u32 = 17;
const BPF_PROG_TYPE_RAW_TRACEPOINT: u64 = 17;
/// `r0 = 0; exit`
static RETURN: [u64; 2] = [0xb7, 0x95];

/// They run for as long as these descriptors are open.
pub fn attach() -> Vec<OwnedFd> {
    let attach_one = |name: &CStr| {
        let kind_and_length = BPF_PROG_TYPE_RAW_TRACEPOINT | (RETURN.len() as u64) << 32;
        let load = [kind_and_length, RETURN.as_ptr() as u64, c"GPL".as_ptr() as u64];
        let program = open_bpf(BPF_PROG_LOAD, &load);
        let open = [name.as_ptr() as u64, program.as_raw_fd() as u64];
        [open_bpf(BPF_RAW_TRACEPOINT_OPEN, &open), program]
    };
    TRACEPOINTS.into_iter().flat_map(attach_one).collect()
}
