//! Accepts connections, watches the idle ones, and stops.
//!
//! A connection costs a thread only while it is active, so no call waits behind another's.

use std::{
    fs::{self, File},
    future,
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{self, ffi::OsStrExt, fs::FileTypeExt},
    },
    path::Path,
    sync::Arc,
    time::Duration,
};

use rustix::{
    fs::Mode,
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{Pid, PidfdFlags, pidfd_open},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::{Notify, Semaphore},
    task,
};

use super::{
    config::Config,
    peers::Cluster,
    session::{self, Session},
};
use crate::{
    protocol::with_address,
    store::Store,
    types::{
        Context, Error, ErrorKind, Result, limits::MAX_CONNECTIONS, paths::READY_PREFIX,
        units::show_size,
    },
};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What the connections share.
pub struct Server {
    pub store: Arc<Store>,
    pub cluster: Option<Arc<Cluster>>,
    /// Signalled once a client has closed the store.
    pub stopped: Notify,
}

pub fn serve(config: &Config) -> Result<()> {
    let store = Arc::new(Store::open(&config.store)?);
    let listener = listen(&config.socket)
        .context(|| format!("cannot listen on {}", config.socket.display()))?;
    store.start_chores()?;
    let start = |peers| Cluster::start(peers, &config.store.dir, store.clone());
    let cluster = config.peers.as_ref().map(start).transpose()?;
    let server = Arc::new(Server { store, cluster, stopped: Notify::new() });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("blockd-client")
        .max_blocking_threads(MAX_CONNECTIONS + 1)
        .build()?;
    let outcome = runtime.block_on(run(config, listener, server));
    let _ = fs::remove_file(&config.socket);
    runtime.shutdown_background();
    outcome
}

async fn run(
    config: &Config,
    listener: unix::net::UnixListener,
    server: Arc<Server>,
) -> Result<()> {
    let listener = UnixListener::from_std(listener)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    announce(config)?;
    tokio::spawn(accept(listener, server.clone()));
    tokio::select! {
        () = server.stopped.notified() => return Ok(()),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = exit_of(config.flags.owner_pid) => {}
    }
    let closed = task::spawn_blocking(move || server.store.close()).await;
    closed.map_err(io::Error::from)?.context(|| "stopped without saving everything")
}

fn announce(config: &Config) -> Result<()> {
    if config.flags.background {
        let log =
            File::options().create(true).append(true).open(config.store.dir.join("blockd.log"))?;
        rustix::stdio::dup2_stderr(log)?;
    }
    let [memory, off_heap, disk] =
        crate::Tier::ALL.map(|tier| show_size(config.store.capacity[tier]));
    let dir = config.store.dir.display();
    tracing::info!(
        "started in {dir}, with {memory} of memory, {off_heap} off-heap and {disk} of disk"
    );
    // Whoever started the daemon may not be listening.
    let _ = io::stdout().write_all(
        &[READY_PREFIX.as_bytes(), config.socket.as_os_str().as_bytes(), b"\n"].concat(),
    );
    Ok(())
}

fn listen(path: &Path) -> Result<unix::net::UnixListener> {
    let new_socket = || {
        socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )
    };
    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            return Err(Error::invalid("it exists and is not a socket. Choose another --socket."));
        }
        let probe = new_socket()?;
        match with_address(path, |address| rustix::net::connect(&probe, address)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                fs::remove_file(path)?
            }
            _ => {
                return Err(Error::invalid(
                    "another process listens there. Choose another --socket.",
                ));
            }
        }
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let socket = new_socket()?;
    // The file takes its mode from the socket, so it is never open to others.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    with_address(path, |address| rustix::net::bind(&socket, address))?;
    rustix::net::listen(&socket, MAX_CONNECTIONS as i32)?;
    Ok(socket.into())
}

async fn accept(listener: UnixListener, server: Arc<Server>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let socket = match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            let message =
                format!("the daemon has its limit of {MAX_CONNECTIONS} connections. Close some.");
            session::refuse(socket.as_fd(), Error::new(ErrorKind::Unavailable, message));
            continue;
        };
        if let Some(session) = Session::admit(socket, server.clone()) {
            tokio::spawn(async move { (attend(session).await, drop(place)) });
        }
    }
}

async fn attend(mut session: Session) -> Option<()> {
    loop {
        // Registered only while idle, or each request would wake this thread too.
        readable(session.socket()).await.ok()?;
        session = task::spawn_blocking(move || session.serve_while_active()).await.ok()??;
    }
}

async fn exit_of(pid: Option<i32>) {
    let Some(pid) = pid.and_then(Pid::from_raw) else { return future::pending().await };
    let ended = match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(process) => readable(process.as_fd()).await,
        Err(Errno::SRCH) => Ok(()),
        Err(errno) => Err(errno.into()),
    };
    if let Err(error) = ended {
        tracing::warn!("cannot watch the process that started this daemon: {error}");
        future::pending().await
    }
}

async fn readable(fd: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the borrow keeps the descriptor open until the registration is dropped, below.
    let watch = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE)? };
    watch.readable().await.map(drop)
}
