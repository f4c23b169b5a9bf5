//! Passes `kubectl reaper`'s requests to the daemon, if they only read.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use reaper_core::protocol::Request;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::time::{sleep, timeout};

use crate::lines;

/// Further ones wait to be accepted.
const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const LONGEST_VISIT: Duration = Duration::from_secs(60);

pub async fn serve(listener: TcpListener, socket: &Path) -> Infallible {
    loop {
        let clients = futures_util::stream::repeat(()).then(|()| listener.accept());
        let visit = |accepted: std::io::Result<(TcpStream, _)>| async move {
            let Ok((mut client, _)) = accepted else { return sleep(super::ROUND).await };
            if let Ok(Err(error)) = timeout(LONGEST_VISIT, relay(&mut client, socket)).await {
                let refusal = serde_json::json!({"Err": format!("{error:#}")});
                let _ = client.write_all(format!("{refusal}\n").as_bytes()).await;
            }
        };
        clients.for_each_concurrent(MAX_CLIENTS, visit).await;
    }
}

/// Answers are copied as they come, so a large one takes no memory here.
async fn relay(client: &mut TcpStream, socket: &Path) -> Result<()> {
    // With no answer, the plugin counts the node as silent.
    let Ok(mut daemon) = UnixStream::connect(socket).await else { return Ok(()) };
    let ((requests, mut to_client), (mut answers, mut to_daemon)) =
        (client.split(), daemon.split());
    let pass_requests = async {
        let mut requests = BufReader::new(requests);
        while let Some(line) = lines::read(&mut requests, MAX_REQUEST_BYTES).await? {
            let request: Request = serde_json::from_slice(&line)
                .context("the sidecar does not understand the request; is it another version?")?;
            ensure!(request.is_for_readers(), "this port is only for reading");
            to_daemon.write_all(&line).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = pass_requests => outcome,
        _ = tokio::io::copy(&mut answers, &mut to_client) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn only_requests_that_read_reach_the_daemon() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let daemon = UnixListener::bind(&socket).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let answer = async {
            loop {
                let mut stream = BufReader::new(daemon.accept().await.unwrap().0);
                while lines::read(&mut stream, 1000).await.unwrap().is_some() {
                    stream.write_all(b"{\"Ok\":null}\n").await.unwrap();
                }
            }
        };
        let ask = async |request| {
            let mut stream = BufReader::new(TcpStream::connect(address).await.unwrap());
            lines::ask::<()>(&mut stream, &request).await.unwrap()
        };
        let check = async {
            assert_eq!(ask(Request::History { target: None, since: None }).await, Ok(()));
            for request in [
                Request::Clean {
                    finding: "f-1".into(),
                    force: true,
                    app_adopter: false,
                    approved: None,
                },
                Request::Pods { pods: Vec::new() },
                Request::Watch { all: true, args: true },
                Request::Reload,
            ] {
                assert_eq!(ask(request).await, Err("this port is only for reading".into()));
            }
        };
        tokio::select! { _ = serve(listener, &socket) => {}, _ = answer => {}, () = check => {} }
    }
}
