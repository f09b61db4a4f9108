//! A peer that sends what a test tells it to, as `format-spec/peers.md` gives it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use blockd::{Error, Kind, Level, Result};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Serialize;

use crate::{level, support::Cluster};

pub const VALUE: u8 = 0;
pub const DELETED: u8 = 1;

pub struct Mock {
    wire: StreamOwned<ClientConnection, TcpStream>,
    members: Vec<String>,
    sender: usize,
}

/// All of a head but its subject.
#[derive(Clone, Copy, Serialize)]
pub struct Head {
    pub version: u64,
    pub level: Level,
    pub rest_of_meta: (Kind, u64, u64, Option<u32>),
    pub moves: Option<u32>,
    pub created_ms: u64,
    pub expires_ms: Option<u64>,
    pub has_copy: bool,
}

impl Head {
    /// Of an empty value that is put now, by a clock that is so far ahead.
    pub fn new(lead: Duration) -> Self {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap() + lead;
        Self {
            version: (time.as_micros() as u64) << 8,
            level: level("MEMORY_ONLY_2"),
            rest_of_meta: (Kind::Bytes, 0, 0, None),
            moves: Some(0),
            created_ms: time.as_millis() as u64,
            expires_ms: None,
            has_copy: false,
        }
    }
}

impl Mock {
    /// With the certificate in `own`, and in the name of the next member.
    pub fn connect(cluster: &Cluster, node: usize, own: Option<&Path>) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(cluster.tls_dir(0).join("ca.pem")).unwrap())
            .unwrap();
        let builder =
            ClientConfig::builder_with_provider(blockd::types::certificates::provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots);
        let config = match own {
            Some(dir) => {
                let chain = vec![CertificateDer::from_pem_file(dir.join("node.pem")).unwrap()];
                let key = PrivateKeyDer::from_pem_file(dir.join("node.key")).unwrap();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        let tls =
            ClientConnection::new(Arc::new(config), "peer.blockd.invalid".try_into().unwrap());
        let wire =
            StreamOwned::new(tls.unwrap(), TcpStream::connect(&cluster.addresses[node]).unwrap());
        let members = cluster.addresses.clone();
        Self { wire, sender: (node + 1) % members.len(), members }
    }

    pub fn join(cluster: &Cluster, node: usize) -> Self {
        let mut mock = Self::connect(cluster, node, Some(&cluster.tls_dir(3)));
        mock.greet().unwrap();
        mock
    }

    pub fn greet(&mut self) -> Option<Vec<u8>> {
        self.exchange((1_u8, self.members.clone(), self.sender, self.view()), &[])
    }

    fn view(&self) -> Vec<u32> {
        vec![0; self.members.len()]
    }

    fn exchange(&mut self, message: impl Serialize, body: &[u8]) -> Option<Vec<u8>> {
        let message = postcard::to_stdvec(&message).unwrap();
        let mut len = (message.len() as u32).to_le_bytes();
        self.wire.write_all(&[&len[..], &message, body].concat()).ok()?;
        self.wire.read_exact(&mut len).ok()?;
        let mut answer = vec![0; u32::from_le_bytes(len) as usize];
        self.wire.read_exact(&mut answer).ok().map(|()| answer)
    }

    /// Returns the fields of the answer.
    pub fn ask(&mut self, request: impl Serialize, body: &[u8]) -> Result<Vec<u8>> {
        let answer = self.exchange((self.view(), request), body).expect("it has hung up");
        match postcard::take_from_bytes::<(Vec<u32>, u8)>(&answer).unwrap() {
            ((_, 0), error) => Err(postcard::from_bytes::<Error>(error).unwrap()),
            (_, fields) => Ok(fields.to_vec()),
        }
    }

    /// Stages no bytes, whose checksum is 0.
    pub fn stage(&mut self, name: &str, head: Head, subject: impl Serialize) -> &mut Self {
        self.ask((3_u8, name, head, subject, 0_u8, false), &[0; 4]).unwrap();
        self
    }

    pub fn install(&mut self, name: &str, head: Head, subject: impl Serialize) -> Result<()> {
        self.ask((4_u8, vec![(name, head, subject)], true), &[]).map(drop)
    }
}

/// What a peer is told of a dataset with one partition.
pub fn lent(origin: (&str, &[u8]), changes: u64, meta: Option<&str>) -> impl Serialize + Copy {
    let (id, level) = (&[0x22_u8; 16][..], level("MEMORY_ONLY_2"));
    (id, origin, "label", 1_u8, level, changes, changes, false, false, None::<u8>, meta)
}
