//! A large put with two copies, beside the wire that it crosses and beside Redis with a replica.

use std::{
    env,
    io::{self, BufReader, IoSlice, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    sync::Arc,
    thread,
};

use blockd::{
    Level,
    types::certificates::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, PEER_NAME, provider},
};
use redis::Commands;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    Result,
    harness::{Daemon, MIB, medians, names, noise, scratch_dir, seconds, seconds_each},
    peers::{Redis, free_port},
    report::versus,
};

const LEN: usize = 256 * MIB;
const BUFFER_BYTES: usize = 256 << 10;

/// Reads through a buffer, as the daemon does, which makes rustls much quicker.
struct Buffered(BufReader<TcpStream>);

impl Buffered {
    fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(BUFFER_BYTES, socket)))
    }
}

impl Read for Buffered {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The seconds for the bytes to cross TLS on loopback to a reader that keeps none of them.
fn bare_stream(tls: &Path, bytes: &[u8]) -> Result<f64> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(tls.join(AUTHORITY_FILE))?)?;
    let chain = vec![CertificateDer::from_pem_file(tls.join(CERTIFICATE_FILE))?];
    let server = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(tls.join(KEY_FILE))?)?;
    let client = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut client = ClientConnection::new(Arc::new(client), PEER_NAME.try_into()?)?;
    client.set_buffer_limit(Some(BUFFER_BYTES));
    let mut near =
        StreamOwned::new(client, Buffered::new(TcpStream::connect(listener.local_addr()?)?)?);
    let mut far = StreamOwned::new(
        ServerConnection::new(Arc::new(server))?,
        Buffered::new(listener.accept()?.0)?,
    );
    thread::scope(|scope| {
        scope.spawn(move || -> io::Result<()> {
            let mut piece = vec![0; BUFFER_BYTES];
            far.write_all(&[0])?;
            (0..bytes.len() / BUFFER_BYTES).try_for_each(|_| far.read_exact(&mut piece))?;
            far.write_all(&[0]).and_then(|()| far.flush())
        });
        near.read_exact(&mut [0])?;
        seconds(|| {
            bytes.chunks(BUFFER_BYTES).try_for_each(|piece| near.write_all(piece))?;
            Ok(near.read_exact(&mut [0])?)
        })
    })
}

fn set_and_wait(redis: &mut redis::Connection, name: &str, value: &[u8]) -> Result<()> {
    let () = redis.set(name, value)?;
    let replicas: u32 = redis::cmd("WAIT").arg(1).arg(60_000).query(redis)?;
    if replicas == 1 { Ok(()) } else { Err("the Redis replica did not answer".into()) }
}

pub fn run() -> Result<()> {
    let tls = scratch_dir()?;
    Command::new(env::current_exe()?.with_file_name("blockctl"))
        .arg("keygen")
        .arg(tls.path())
        .output()?;
    let [first, second] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
    let tls_dir = tls.path().to_str().ok_or("the path is not UTF-8")?;
    let start = |own, other| {
        Daemon::start(&["--memory=1g", "--listen", own, "--peer", other, "--tls-dir", tls_dir])
    };
    let (store, _peer) = (start(&first, &second)?, start(&second, &first)?);
    let (primary, _replica) = Redis::start_with_replica()?;
    let (mut redis, value, level) =
        (primary.connect()?, noise(LEN)?, "MEMORY_ONLY_2".parse::<Level>()?);
    set_and_wait(&mut redis, "ready", b"")?;

    let [ours, wire, theirs] = medians(7, || {
        // Pooled memory goes back while the others are timed, so the first put only takes it again.
        let put = || {
            seconds(|| Ok(store.put("large", &value[..], level)?))
                .and_then(|took| Ok((store.delete("large")?, took).1))
        };
        let ours = put().and_then(|_| put())?;
        let theirs = seconds(|| set_and_wait(&mut redis, "large", &value))?;
        let () = redis.del("large")?;
        set_and_wait(&mut redis, "ready", b"")?;
        Ok([ours, bare_stream(tls.path(), &value)?, theirs])
    })?;
    versus("put 256 MiB at MEMORY_ONLY_2", ours, "a bare TLS stream", wire, Some(0.7));
    versus("the same", ours, "Redis SET and WAIT 1", theirs, Some(2.0));

    let (names, small) = (names(1000), &value[..1024]);
    let [put, set, get, redis_get] = medians(5, || {
        Ok([
            seconds_each(&names, |name| Ok(store.put(name, small, level)?))?,
            seconds_each(&names, |name| set_and_wait(&mut redis, name, small))?,
            seconds_each(&names, |name| Ok(store.get(name).map(drop)?))?,
            seconds_each(&names, |name| Ok(redis.get::<_, Vec<u8>>(name).map(drop)?))?,
        ])
    })?;
    versus("put 1 KiB at MEMORY_ONLY_2", put, "Redis SET and WAIT 1", set, None);
    versus("get it, which asks the peer", get, "Redis GET, which does not", redis_get, None);
    Ok(())
}
