// What each example in the API's documentation starts with: a private daemon, as the default one.
{
    use std::env;

    // Cargo puts `deps` on this path, and the programs beside that.
    let built = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
        .filter_map(|directory| Some(directory.parent()?.to_owned()))
        .find(|directory| directory.join("blockd").is_file())
        .expect("blockd has not been built. Run all of `cargo test`.");
    let dir = tempfile::tempdir().unwrap();
    let daemon = blockd::PrivateDaemon::start(built.join("blockd"), dir.path(), ["--memory=1g"]);
    let daemon = daemon.unwrap();
    // SAFETY: each example is a process, which has no other thread yet.
    unsafe {
        env::set_var("BLOCKD_SOCKET", daemon.client().socket());
        env::set_var("PATH", built);
    }
    (daemon, dir)
}
