//! `keygen`: a cluster's authority, and certificates for its daemons.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Component, Path},
};

use blockd::{
    BoxError, Error, Result,
    types::{
        Context,
        certificates::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, PEER_NAME},
    },
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::{output, text};

const AUTHORITY_KEY_FILE: &str = "ca.key";

pub fn run(dir: &Path, nodes: &[String]) -> Result<()> {
    let is_one_name =
        |node: &&String| Path::new(node).components().eq([Component::Normal(node.as_ref())]);
    if let Some(node) = nodes.iter().find(|node| !is_one_name(node)) {
        return Err(Error::invalid(format!(
            "{node:?} cannot name a directory. Use the machine's name."
        )));
    }
    let mut targets: Vec<_> = nodes.iter().map(|node| (dir.join(node), &**node)).collect();
    if targets.is_empty() {
        targets.push((dir.to_owned(), "blockd"));
    }
    if let Some((taken, _)) = targets.iter().find(|(target, _)| target.join(KEY_FILE).exists()) {
        return Err(Error::invalid(format!(
            "{} already has a key. Delete it first.",
            taken.display()
        )));
    }
    let make = || -> Result<(), BoxError> {
        let (issuer, certificate) = authority(dir)?;
        for (target, name) in &targets {
            let (key, mut node) =
                (KeyPair::generate()?, CertificateParams::new([PEER_NAME.into()])?);
            node.distinguished_name.push(DnType::CommonName, *name);
            node.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            node.use_authority_key_identifier_extension = true;
            write_new(target, KEY_FILE, &key.serialize_pem())?;
            fs::write(target.join(CERTIFICATE_FILE), node.signed_by(&key, &issuer)?.pem())?;
            fs::write(target.join(AUTHORITY_FILE), &certificate)?;
        }
        Ok(())
    };
    make()
        .map_err(io::Error::other)
        .context(|| format!("cannot make keys in {}", dir.display()))?;
    let lines =
        targets.iter().map(|(target, _)| text::escape(&format!("--tls-dir {}", target.display())));
    output::print(lines.collect::<Vec<_>>().join("\n"))
}

/// The one in the directory, so that a daemon can be added later, or else a new one.
fn authority(dir: &Path) -> Result<(Issuer<'static, KeyPair>, String), BoxError> {
    let mut settings = CertificateParams::default();
    settings.distinguished_name.push(DnType::CommonName, "blockd cluster");
    settings.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    settings.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    if !dir.join(AUTHORITY_FILE).exists() {
        let key = KeyPair::generate()?;
        write_new(dir, AUTHORITY_KEY_FILE, &key.serialize_pem())?;
        fs::write(dir.join(AUTHORITY_FILE), settings.self_signed(&key)?.pem())?;
    }
    let read =
        |file| fs::read_to_string(dir.join(file)).map_err(|cause| format!("{file}: {cause}"));
    Ok((
        Issuer::new(settings, KeyPair::from_pem(&read(AUTHORITY_KEY_FILE)?)?),
        read(AUTHORITY_FILE)?,
    ))
}

fn write_new(dir: &Path, file: &str, secret: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(dir.join(file))?
        .write_all(secret.as_bytes())
}
