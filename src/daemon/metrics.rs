//! The HTTP endpoint that Prometheus scrapes. It has no authentication, and shows no name.

use std::{io, net, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task, time,
};

use super::server::ACCEPT_RETRY;
use crate::{
    store::Store,
    types::{Context, Result},
};

pub const MAX_SCRAPES: usize = 16;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(10);

pub fn listen(address: &str) -> Result<net::TcpListener> {
    let listener =
        net::TcpListener::bind(address).context(|| format!("cannot serve metrics at {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub async fn serve(listener: TcpListener, store: Arc<Store>) {
    let places = Arc::new(Semaphore::new(MAX_SCRAPES));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let store = store.clone();
        tokio::spawn(async move { (answer(stream, store).await, drop(place)) });
    }
}

async fn answer(mut stream: TcpStream, store: Arc<Store>) -> io::Result<()> {
    let request = time::timeout(PATIENCE, read_request(&mut stream)).await??;
    let request = request.as_ref().map(|(method, path)| (&**method, path.split('?').next()));
    let (status, body) = match request {
        Some(("GET" | "HEAD", Some("/metrics"))) => {
            ("200 OK", task::spawn_blocking(move || store.stats().to_prometheus()).await?)
        }
        Some(("GET" | "HEAD", _)) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        Some(_) => ("405 Method Not Allowed", "Use GET.\n".into()),
        None => ("400 Bad Request", "This is not an HTTP request.\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if matches!(request, Some(("HEAD", _))) { "" } else { &body }
    );
    time::timeout(PATIENCE, stream.write_all(response.as_bytes())).await?
}

/// The method and the path, unless the request is malformed.
async fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let mut head = Vec::new();
    while head.len() < MAX_HEAD_BYTES && stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head) {
            Ok(httparse::Status::Partial) => {}
            Ok(_) => return Ok(request.method.map(Into::into).zip(request.path.map(Into::into))),
            Err(_) => break,
        }
    }
    Ok(None)
}
