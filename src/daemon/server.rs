//! Accepts connections, watches the idle ones, and stops.
//!
//! A connection costs a thread only while it is active, so no call waits behind another's.

use std::{
    fs::{self, File},
    future,
    io::{self, Write},
    net,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{self, ffi::OsStrExt, fs::FileTypeExt},
    },
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::{
    fs::Mode,
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{Pid, PidfdFlags, pidfd_open},
};
use sd_notify::NotifyState;
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::{TcpListener, UnixListener},
    signal::unix::{Signal, SignalKind, signal},
    sync::{Notify, Semaphore},
    task,
};

use super::{
    access,
    config::Config,
    metrics,
    operating::{self, Callers},
    peers::Cluster,
    session::{self, Session},
    systemd::{self, Manager},
};
use crate::{
    protocol::with_address,
    store::Store,
    types::{
        Context, Error, ErrorKind, Result, Tiers,
        limits::{MAX_CONNECTIONS, max_connections},
        paths::READY_PREFIX,
    },
};

pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// For the watchdog, a reload and the stop.
const SPARE_THREADS: usize = 3;

/// What the connections share.
pub struct Server {
    pub store: Arc<Store>,
    pub cluster: Option<Arc<Cluster>>,
    /// As it was at the start.
    pub config: Config,
    /// Those in force. It is locked for the whole of a reload.
    pub budgets: Mutex<Tiers<u64>>,
    pub callers: Callers,
    pub manager: Manager,
    /// Signalled once a client has closed the store.
    pub stopped: Notify,
}

pub fn serve(config: Config) -> Result<()> {
    let inherited = systemd::inherited_socket()?;
    let manager = Manager { is_ours: !config.flags.background };
    let store = Arc::new(manager.while_working(|| Store::open(&config.store))?);
    if let Some(group) = config.group {
        access::share_checkpoints(&store.checkpoints_dir, &config.store.dir, group)?;
    } else {
        // A client would make it with its own umask, which may let other users read.
        let _ = fs::create_dir_all(&store.checkpoints_dir);
    }
    let metrics = config.metrics.as_deref().map(metrics::listen).transpose()?;
    let own_socket = inherited.is_none().then(|| config.socket.clone());
    let listener = inherited.map_or_else(
        || listen(&config).context(|| format!("cannot listen on {}", config.socket.display())),
        Ok,
    )?;
    store.start_chores()?;
    let start = |peers| Cluster::start(peers, &config.store.dir, store.clone());
    let cluster = config.peers.as_ref().map(start).transpose()?;
    let (budgets, callers) = (config.store.capacity.into(), Callers::default());
    let server =
        Server { store, cluster, config, budgets, callers, manager, stopped: Notify::new() };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("blockd-client")
        .max_blocking_threads(MAX_CONNECTIONS + metrics::MAX_SCRAPES + SPARE_THREADS)
        .build()?;
    let outcome = runtime.block_on(run(Arc::new(server), listener, own_socket.as_deref(), metrics));
    let _ = own_socket.map(fs::remove_file);
    runtime.shutdown_background();
    outcome.inspect(|()| tracing::info!("stopped, with everything saved"))
}

async fn run(
    server: Arc<Server>,
    listener: unix::net::UnixListener,
    own_socket: Option<&Path>,
    metrics: Option<net::TcpListener>,
) -> Result<()> {
    let (config, manager) = (&server.config, server.manager);
    let address = listener.local_addr()?;
    let listener = UnixListener::from_std(listener)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(reload_on(signal(SignalKind::hangup())?, server.clone()));
    if config.flags.background {
        let log =
            File::options().create(true).append(true).open(config.store.dir.join("blockd.log"))?;
        rustix::stdio::dup2_stderr(log)?;
    }
    if let Some(metrics) = metrics {
        tracing::info!("serving metrics at http://{}/metrics", metrics.local_addr()?);
        tokio::spawn(metrics::serve(TcpListener::from_std(metrics)?, server.store.clone()));
    }
    announce(&server, own_socket.or(address.as_pathname()).unwrap_or(&config.socket));
    tokio::spawn(manager.feed_watchdog(server.store.clone()));
    tokio::spawn(accept(listener, server.clone()));
    let is_closed = tokio::select! {
        () = server.stopped.notified() => true,
        _ = terminate.recv() => false,
        _ = interrupt.recv() => false,
        () = exit_of(config.flags.owner_pid) => false,
    };
    manager.tell(&[NotifyState::Stopping, NotifyState::Status("saving what is in memory")]);
    if is_closed {
        return Ok(());
    }
    tracing::info!("stopping: saving what is in memory");
    let closed = task::spawn_blocking(move || manager.while_working(|| server.store.close())).await;
    closed.map_err(io::Error::from)?.context(|| "stopped without saving everything")
}

async fn reload_on(mut hangup: Signal, server: Arc<Server>) {
    while hangup.recv().await.is_some() {
        let server = server.clone();
        let _is_logged = task::spawn_blocking(move || server.reload()).await;
    }
}

fn announce(server: &Server, socket: &Path) {
    let store = &server.config.store;
    let budgets = operating::describe(store.capacity);
    tracing::info!("started in {}, with {budgets}", store.dir.display());
    // Whoever started the daemon may not be listening.
    let _ = io::stdout()
        .write_all(&[READY_PREFIX.as_bytes(), socket.as_os_str().as_bytes(), b"\n"].concat());
    server.manager.tell(&[NotifyState::Ready, NotifyState::Status(&budgets)]);
}

fn listen(config: &Config) -> Result<unix::net::UnixListener> {
    let path = &*config.socket;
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
    match (path.parent().unwrap_or(path), config.group) {
        (dir, Some(group)) => drop(access::make_way(dir, &config.store.dir, group)?),
        (dir, None) => fs::create_dir_all(dir)?,
    }
    let socket = new_socket()?;
    // The file takes its mode from the socket, so it is never open to others.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    with_address(path, |address| rustix::net::bind(&socket, address))?;
    config.group.map_or(Ok(()), |group| access::grant(path, group, 0o060))?;
    rustix::net::listen(&socket, MAX_CONNECTIONS as i32)?;
    Ok(socket.into())
}

async fn accept(listener: UnixListener, server: Arc<Server>) {
    let limit = max_connections();
    let places = Arc::new(Semaphore::new(limit));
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
            let message = format!("the daemon has its limit of {limit} connections. Close some.");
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
