//! A task's user and capabilities.

use reaper_common::layout::Fact::*;
use reaper_common::record::flag;

use crate::memory::{fact, load};

pub const CAP_SYS_ADMIN: u32 = 21;

/// A `struct cred`.
#[derive(Clone, Copy)]
pub struct Credentials<const TYPED: bool>(pub u64);

impl<const TYPED: bool> Credentials<TYPED> {
    #[inline(always)]
    pub fn uid(self) -> u32 {
        load::<TYPED, _>(self.0 + fact(CredentialsUid))
    }

    /// The first 32 effective ones.
    #[inline(always)]
    pub fn capabilities(self) -> u32 {
        load::<TYPED, _>(self.0 + fact(CredentialsCapabilities))
    }

    /// Of the user namespace. The host's has level 0.
    #[inline(always)]
    pub fn level(self) -> u32 {
        let namespace = load::<TYPED, u64>(self.0 + fact(CredentialsNamespace));
        load::<TYPED, _>(namespace + fact(UserNamespaceLevel))
    }

    /// [`flag::ADMIN`] and [`flag::HOST_ADMIN`], by arithmetic alone.
    #[inline(always)]
    pub fn privilege(self) -> u32 {
        let is_admin = self.capabilities() >> CAP_SYS_ADMIN & 1;
        let is_on_host = self.level().wrapping_sub(1) >> 31;
        is_admin * (flag::ADMIN | (is_on_host * flag::HOST_ADMIN))
    }
}
