//! Reads kernel memory at the offsets that the loader found.
//!
//! A helper can read any address. An address whose type the verifier knows, which is what `TYPED`
//! says, can also be loaded from directly, at a small part of the cost.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use reaper_common::layout::{ABSENT, Fact};

use crate::blank::blank;

#[inline(always)]
pub fn fact(fact: Fact) -> u64 {
    blank(fact as usize)
}

#[inline(always)]
pub fn has(optional: Fact) -> bool {
    fact(optional) != u64::from(ABSENT)
}

/// Types for which every bit pattern is a value.
pub trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for [u8; 16] {}

/// Zero if the address is bad, so a chain of reads through a null pointer gives zero.
#[inline(always)]
pub fn read<T: Plain>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address and fills the whole value, with zeroes if it fails.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

#[inline(always)]
pub fn member<T: Plain>(object: u64, member: Fact) -> T {
    read(object + fact(member))
}

#[inline(always)]
pub fn pointer(object: u64, member: Fact) -> u64 {
    read(object + fact(member))
}

/// As [`read`]. With `TYPED`, a pointer that this gives is typed too.
#[inline(always)]
pub fn load<const TYPED: bool, T: Plain>(address: u64) -> T {
    // SAFETY: the verifier allows only a member of the address's type, and a fault gives zero.
    if TYPED { unsafe { (address as *const T).read_volatile() } } else { read(address) }
}

/// 1 for a kernel address, and 0 for null. A branch would multiply the verifier's work, but it
/// allows no shift of a typed pointer.
#[inline(always)]
pub fn is_set<const TYPED: bool>(pointer: u64) -> u32 {
    if TYPED { (pointer != 0).into() } else { (pointer >> 63) as u32 }
}

/// The verifier forgets the type of a copy that a helper made.
#[inline(always)]
pub fn plain_number(typed_pointer: u64) -> u64 {
    read(&raw const typed_pointer as u64)
}

/// Of a `list_head` at this address.
#[inline(always)]
pub fn is_empty_list(head: u64) -> bool {
    read::<u64>(head) == head
}
