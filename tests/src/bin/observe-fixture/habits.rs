//! One abandoned process for each way to be used, to work or to hold something. The file `habits`
//! gets a line for each: its name and its PID.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{CWD, FlockOperation, Mode, fcntl_lock, inotify, mkfifoat};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

use crate::process::{exit, fork, idle, reap, stay};

const PAUSE: Duration = Duration::from_millis(300);

pub fn all() {
    listeners();
    channels();
    workers();
    holders();
    let bus = UnixListener::bind("bus").unwrap();
    let (mut until_connected, connected) = io::pipe().unwrap();
    abandon("on-a-bus", || {
        let _connection = UnixStream::connect("bus").unwrap();
        drop(connected);
        idle()
    });
    until_connected.read_to_end(&mut Vec::new()).unwrap();
    let _service = bus.accept().unwrap();
    stay();
}

/// What `habit` owns is closed in the caller.
fn abandon(name: &str, habit: impl FnOnce()) {
    reap(fork(|| {
        let line = format!("{name} {}\n", fork(habit).as_raw_nonzero());
        let mut list = File::options().create(true).append(true).open("habits").unwrap();
        list.write_all(line.as_bytes()).unwrap();
        exit(1)
    }));
}

fn repeat(mut what: impl FnMut()) {
    loop {
        what();
        sleep(PAUSE);
    }
}

fn keep_awake<T>(_held: T) {
    repeat(|| ());
}

fn listeners() {
    for (name, address) in [("tcp", "127.0.0.1:7001"), ("tcp-any", "0.0.0.0:7002")] {
        let listener = TcpListener::bind(address).unwrap();
        abandon(name, move || listener.incoming().for_each(drop));
        fork(|| repeat(|| drop(TcpStream::connect(address))));
    }
    let udp = UdpSocket::bind("127.0.0.1:7003").unwrap();
    abandon("udp", move || repeat(|| drop(udp.recv(&mut [0]))));
    fork(|| repeat(|| drop(send_datagram(7003))));
    let unix = UnixListener::bind("unix").unwrap();
    abandon("unix", move || unix.incoming().for_each(drop));
    fork(|| repeat(|| drop(UnixStream::connect("unix"))));
    let datagrams = UnixDatagram::bind("datagrams").unwrap();
    abandon("unix-datagrams", move || repeat(|| drop(datagrams.recv(&mut [0]))));
    fork(|| repeat(|| drop(UnixDatagram::unbound().unwrap().send_to(b"x", "datagrams"))));

    // The first has the port of a busy one, on another address.
    let silent = (
        TcpListener::bind("127.0.0.2:7001").unwrap(),
        UdpSocket::bind("127.0.0.1:7004").unwrap(),
        UnixListener::bind("silent").unwrap(),
    );
    abandon("silent-listeners", move || keep_awake(silent));
    let own = (TcpListener::bind("127.0.0.1:7005").unwrap(), UnixListener::bind("own").unwrap());
    abandon("own-client", move || {
        repeat(|| {
            TcpStream::connect("127.0.0.1:7005").unwrap().write_all(b"x").unwrap();
            drop(own.0.accept());
            drop((UnixStream::connect("own"), own.1.accept()));
        })
    });
}

fn send_datagram(port: u16) -> io::Result<usize> {
    UdpSocket::bind("0.0.0.0:0")?.send_to(b"x", ("127.0.0.1", port))
}

/// The sender is older than the orphan, so only its traffic counts.
fn feed(name: &str, mut sender: impl Write, receiver: impl FnOnce() -> Box<dyn Read>) {
    fork(move || repeat(|| sender.write_all(b"x").unwrap()));
    abandon(name, || {
        let mut receiver = receiver();
        while receiver.read(&mut [0; 64]).is_ok() {}
    });
}

fn channels() {
    let (reader, writer) = io::pipe().unwrap();
    feed("pipe", writer, || Box::new(reader));
    for (name, form) in [("pair", SocketType::STREAM), ("packets", SocketType::SEQPACKET)] {
        let (near, far) =
            socketpair(AddressFamily::UNIX, form, SocketFlags::empty(), None).unwrap();
        feed(name, File::from(far), || Box::new(File::from(near)));
    }
    mkfifoat(CWD, "fifo", Mode::RWXU).unwrap();
    let fifo = File::options().read(true).write(true).open("fifo").unwrap();
    feed("fifo", fifo, || Box::new(File::open("fifo").unwrap()));

    let tcp = TcpListener::bind("127.0.0.1:7006").unwrap();
    let client = TcpStream::connect("127.0.0.1:7006").unwrap();
    feed("tcp-client", client, move || Box::new(tcp.accept().unwrap().0));
    let unix = UnixListener::bind("lasting").unwrap();
    fork(|| {
        let mut client = UnixStream::connect("lasting").unwrap();
        repeat(|| client.write_all(b"x").unwrap())
    });
    let (mut accepted, _) = unix.accept().unwrap();
    drop(unix);
    abandon("unix-client", move || while accepted.read(&mut [0; 64]).is_ok() {});
}

fn workers() {
    let in_a_thread = |what: fn()| move || spawn(move || repeat(what)).join().unwrap();
    abandon("writes", in_a_thread(|| std::fs::write("rows", "x").unwrap()));
    abandon(
        "computes",
        in_a_thread(|| {
            let start = Instant::now();
            while start.elapsed() < PAUSE / 10 {}
        }),
    );
    abandon("forks", || repeat(|| reap(fork(|| ()))));
    abandon("sends", || repeat(|| drop(send_datagram(7999))));
    abandon("timer", || keep_awake(()));
}

fn holders() {
    abandon("harmless", || {
        let events = (
            epoll::create(epoll::CreateFlags::empty()).unwrap(),
            eventfd(0, EventfdFlags::empty()).unwrap(),
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::empty()).unwrap(),
        );
        let files = ["/dev/urandom", ".", "habits"].map(|path| File::open(path).unwrap());
        // This gives one end an address, as Chromium's pairs have.
        let (mut near, far) = UnixStream::pair().unwrap();
        sockopt::set_socket_passcred(&near, true).unwrap();
        near.write_all(b"x").unwrap();
        keep_awake((events, files, near, far, io::pipe().unwrap()))
    });
    abandon("flock", || {
        let file = File::create("flock").unwrap();
        file.lock().unwrap();
        idle()
    });
    abandon("fcntl-lock", || {
        let file = File::create("fcntl").unwrap();
        fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
        idle()
    });
    abandon("inotify", || {
        let _watcher = inotify::init(inotify::CreateFlags::empty()).unwrap();
        idle()
    });
}
