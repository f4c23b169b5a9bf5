//! What a socket is for, and how much has passed through it.

use reaper_common::layout::Fact::*;
use reaper_common::record::{Descriptor, class};
use reaper_common::usage::descriptor_flag::{AWAITED, COUNTED};
use reaper_common::usage::hook;

use crate::memory::{fact, has, is_empty_list, member, pointer, read};
use crate::pid::Pid;

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
const SOCK_STREAM: u16 = 1;
const SOCK_DGRAM: u16 = 2;
pub const IPPROTO_TCP: u16 = 6;
const IPPROTO_UDP: u16 = 17;
const IPPROTO_MPTCP: u16 = 262;
pub const TCP_ESTABLISHED: u8 = 1;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;
/// The program named the socket's address or its port, and did not leave both to the kernel.
const SOCK_BINDADDR_OR_BINDPORT_LOCK: u8 = 4 | 8;

#[inline(always)]
pub fn classify(socket: u64, found: &mut Descriptor) {
    let sock = pointer(socket, SocketSock);
    let (state, form): (u8, u16) = (member(sock, SockState), member(socket, SocketType));
    match member(sock, SockFamily) {
        AF_INET | AF_INET6 => classify_internet_socket(sock, state, form, found),
        AF_UNIX if state == TCP_LISTEN => listener(hook::UNIX_LISTENER, found),
        AF_UNIX if has(UnixPeer) => classify_unix_socket(socket, sock, form, found),
        // Where its address cannot be read, it may have one.
        AF_UNIX if form == SOCK_DGRAM => listener(hook::UNIX_DATAGRAMS, found),
        _ if state == TCP_LISTEN => listener(hook::NONE, found),
        _ => {}
    }
}

/// Every IPv6 address but the wildcard gives the same.
#[inline(always)]
pub fn local_address(sock: u64) -> u32 {
    (member::<u64>(sock, SockAddresses) >> 32) as u32
}

/// For the socket's network and port, with this address. No inode has the highest bit.
#[inline(always)]
pub fn address_key(sock: u64, address: u32) -> u64 {
    let network: u32 =
        if has(SockNetwork) { member(pointer(sock, SockNetwork), NetworkInode) } else { 0 };
    let port = u64::from(member::<u16>(sock, SockPort));
    ((u64::from(network) << 32 | u64::from(address)) ^ port << 46) | 1 << 63
}

/// Of a connection: whether its two ends have one address.
#[inline(always)]
pub fn is_local(sock: u64) -> bool {
    if member::<u16>(sock, SockFamily) == AF_INET6 && has(SockAddress6) {
        let half = |address, at: u64| read::<u64>(sock + fact(address) + at);
        return [0, 8].into_iter().all(|at| half(SockAddress6, at) == half(SockPeerAddress6, at));
    }
    member::<u32>(sock, SockAddresses) == local_address(sock)
}

#[inline(always)]
fn listener(hook: u8, found: &mut Descriptor) {
    (found.class, found.hook) = (class::LISTENER, hook);
}

#[inline(always)]
fn classify_internet_socket(sock: u64, state: u8, form: u16, found: &mut Descriptor) {
    let (port, protocol): (u16, u16) = (member(sock, SockPort), member(sock, SockProtocol));
    if state == TCP_LISTEN {
        let is_tcp = matches!(protocol, IPPROTO_TCP | IPPROTO_MPTCP);
        listener(if is_tcp { hook::TCP_LISTENER } else { hook::NONE }, found);
        (found.port, found.peer) = (port, address_key(sock, local_address(sock)));
    } else if form == SOCK_DGRAM && protocol == IPPROTO_UDP && port != 0 {
        let bit = fact(SockChoices);
        let is_chosen =
            read::<u8>(sock + bit / 8) >> (bit % 8) & SOCK_BINDADDR_OR_BINDPORT_LOCK != 0;
        // With a port of the kernel's choice it may only send, but nothing shows that.
        if state == TCP_CLOSE {
            listener(hook::UDP, found);
            found.port = if is_chosen { port } else { 0 };
        }
    } else if form == SOCK_STREAM && state == TCP_ESTABLISHED {
        let other = u16::from_be(member(sock, SockPeerPort));
        let addresses: u64 = member(sock, SockAddresses);
        let ports = u64::from(port.min(other)) << 16 | u64::from(port.max(other));
        // An accepted socket is a copy of its listener, with the length of that one's queue.
        let is_accepted = member::<u32>(sock, SockBacklog) != 0;
        found.class = if is_accepted { class::TCP_ACCEPTED } else { class::TCP_CONNECTED };
        (found.port, found.peer) = (port, (addresses ^ addresses >> 32) << 32 | ports);
        if protocol == IPPROTO_TCP {
            found.received = member::<u64>(sock, TcpReceived) as u32;
            found.exchanged = found.received.wrapping_add(member::<u64>(sock, TcpSent) as u32);
            found.flags = COUNTED;
        }
    }
}

#[inline(always)]
fn classify_unix_socket(socket: u64, sock: u64, form: u16, found: &mut Descriptor) {
    let (peer, address) = (pointer(sock, UnixPeer), pointer(sock, UnixAddress));
    if peer == 0 {
        if form == SOCK_DGRAM && address != 0 {
            listener(hook::UNIX_DATAGRAMS, found);
        }
        return;
    }
    // 0 once the other end is closed.
    let other_inode: u64 = member(pointer(peer, SockSocket), SocketInodeNumber);
    // Each end knows who made the other. An address shows less: SO_PASSCRED gives one to any socket.
    let (maker, maker_of_peer) = (pointer(peer, SockPeerPid), pointer(sock, SockPeerPid));
    found.peer =
        u64::from(Pid::at::<false>(maker).number(0)) << 32 | other_inode & u64::from(u32::MAX);
    if maker != 0 && maker == maker_of_peer {
        found.class = class::SOCKET_PAIR;
    } else if other_inode == 0 || form == SOCK_DGRAM {
        return;
    } else if address != 0 && !is_listeners(pointer(peer, UnixAddress)) {
        found.class = class::UNIX_ACCEPTED;
    } else {
        found.class = class::UNIX_CONNECTED;
    }
    found.hook = match form {
        SOCK_STREAM => hook::UNIX_STREAM,
        SOCK_DGRAM => hook::UNIX_DATAGRAMS,
        _ => hook::UNIX_PACKETS,
    };
    if !is_empty_list(socket + fact(SocketWaiters)) {
        found.flags = AWAITED;
    }
}

/// A listener shares its address with each socket that it accepts. A client has its own.
#[inline(always)]
fn is_listeners(address: u64) -> bool {
    member::<u32>(address, AddressHolders) > 1
}
