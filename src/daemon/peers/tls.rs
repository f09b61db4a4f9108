//! Mutual TLS. Whoever has a certificate from the cluster's authority is a peer, at any address.

use std::{
    io::{self, BufReader, IoSlice, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    path::Path,
    sync::Arc,
    time::Duration,
};

use rustix::net::sockopt;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};

use crate::types::{
    BoxError, Context, Error, Result,
    certificates::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, PEER_NAME, provider},
};

/// rustls reads and writes a few KiB at a time, unless it is given buffers.
const BUFFER_BYTES: usize = 256 << 10;

/// The kernel then notices a machine that has gone, while the daemon sleeps.
const KEEPALIVE: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;

pub struct Tls {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

/// One encrypted connection. The handshake happens on its first use.
pub struct Wire {
    stream: Box<dyn Duplex>,
    pub socket: Arc<TcpStream>,
    patience: Option<Duration>,
}

impl Tls {
    pub fn load(dir: &Path) -> Result<Self> {
        let load = || -> Result<Self, BoxError> {
            let chain = vec![read::<CertificateDer>(dir, CERTIFICATE_FILE)?];
            let key = read::<PrivateKeyDer>(dir, KEY_FILE)?;
            let mut roots = RootCertStore::empty();
            roots.add(read(dir, AUTHORITY_FILE)?)?;
            let (roots, provider) = (Arc::new(roots), Arc::new(provider()));
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
            let mut server = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&[&TLS13])?
                .with_client_cert_verifier(verifier.build()?)
                .with_single_cert(chain.clone(), key.clone_key())?;
            server.send_tls13_tickets = 0;
            let client = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&[&TLS13])?
                .with_root_certificates(roots)
                .with_client_auth_cert(chain, key)?;
            Ok(Self { client: Arc::new(client), server: Arc::new(server) })
        };
        load()
            .map_err(|cause| {
                Error::invalid(format!("{cause}. `blockctl keygen` makes these files."))
            })
            .context(|| format!("cannot use --tls-dir {}", dir.display()))
    }

    pub fn connect(&self, address: &str, patience: Duration) -> io::Result<Wire> {
        let mut outcome = Err(io::Error::new(io::ErrorKind::NotFound, "its name has no address"));
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, patience));
        }
        let name = ServerName::try_from(PEER_NAME).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(self.client.clone(), name).map_err(io::Error::other)?;
        tls.set_buffer_limit(Some(BUFFER_BYTES));
        Wire::new(outcome?, patience, |socket| Box::new(StreamOwned::new(tls, socket)))
    }

    pub fn accept(&self, socket: TcpStream, patience: Duration) -> io::Result<Wire> {
        let mut tls = ServerConnection::new(self.server.clone()).map_err(io::Error::other)?;
        tls.set_buffer_limit(Some(BUFFER_BYTES));
        Wire::new(socket, patience, |socket| Box::new(StreamOwned::new(tls, socket)))
    }
}

fn read<T: PemObject>(dir: &Path, file: &str) -> Result<T, String> {
    T::from_pem_file(dir.join(file)).map_err(|cause| format!("{file}: {cause}"))
}

impl Wire {
    fn new(
        socket: TcpStream,
        patience: Duration,
        encrypt: impl FnOnce(Socket) -> Box<dyn Duplex>,
    ) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(&socket, KEEPALIVE)?;
        sockopt::set_tcp_keepcnt(&socket, KEEPALIVE_PROBES)?;
        let socket = Arc::new(socket);
        let stream =
            encrypt(Socket(BufReader::with_capacity(BUFFER_BYTES, Shared(socket.clone()))));
        let mut wire = Self { stream, socket, patience: None };
        wire.set_patience(Some(patience)).map(|()| wire)
    }

    /// How long a read or a write may go without progress.
    pub fn set_patience(&mut self, patience: Option<Duration>) -> io::Result<()> {
        if patience != self.patience {
            self.socket.set_read_timeout(patience)?;
            self.socket.set_write_timeout(patience)?;
            self.patience = patience;
        }
        Ok(())
    }
}

impl Read for Wire {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.stream.read(out)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

struct Shared(Arc<TcpStream>);

impl Read for Shared {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(out)
    }
}

/// Buffers what it reads. rustls gathers what it writes.
struct Socket(BufReader<Shared>);

impl Read for Socket {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        (&*self.0.get_ref().0).write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
