//! Requests over loopback, as fast as one CPU can make and answer them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::spawn;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const ROUND: Duration = Duration::from_millis(150);
const MESSAGE: [u8; 200] = [b'x'; 200];

/// Requests a second: on one connection, and each on a new one. Both sides share one CPU, so that
/// none of their time is spent waiting.
pub fn rates() -> [f64; 2] {
    let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = spawn(move || while serve(listener.accept().unwrap().0) {});
    let mut lasting = connect(address);
    let on_one = rate(|| ask(&mut lasting));
    drop(lasting);
    let on_new = rate(|| ask(&mut connect(address)));
    drop(connect(address));
    server.join().unwrap();
    sched_setaffinity(None, &all).unwrap();
    [on_one, on_new]
}

/// False for a client that asks for nothing.
fn serve(mut client: TcpStream) -> bool {
    let (mut request, mut was_asked) = (MESSAGE, false);
    while client.read_exact(&mut request).is_ok() {
        client.write_all(&request).unwrap();
        was_asked = true;
    }
    was_asked
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    // Or closed connections would use up the ports.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    stream
}

fn ask(server: &mut TcpStream) {
    server.write_all(&MESSAGE).unwrap();
    server.read_exact(&mut [0; MESSAGE.len()]).unwrap();
}

fn rate(mut request: impl FnMut()) -> f64 {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        request();
        count += 1;
    }
    f64::from(count) / start.elapsed().as_secs_f64()
}
