//! Runs a WASI command so that the same input gives the same bytes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime::component::{Linker, ResourceTable};
use wasmtime::{Store, StoreContextMut};
use wasmtime_wasi::cli::{AsyncStdinStream, AsyncStdoutStream};
use wasmtime_wasi::p2::bindings::CommandPre;
use wasmtime_wasi::{FsPerms, HostMonotonicClock, HostWallClock, I32Exit, WasiCtxBuilder};

use crate::disk::HelperDisk;
use crate::error::WasmError;
use crate::error::invalid;
use crate::filesystem::{self, FIXED_TIME, HostState, PathMapping};
use crate::limits::WasmLimits;
use crate::runtime::Runtime;
use crate::wrap::EXIT_INTERFACE;

const NANOSECONDS_PER_LOOK: u64 = 1_000_000;
const OWN_FOLDER: &str = "SKILLCAGE_HELPER_DIR";
/// Each costs the host a little memory.
const MAX_HANDLES: usize = 10_000;
const WRITE_BUDGET: usize = 64 << 10;
const PRIVATE_DIRS: [(&str, &str); 2] = [("HOME", "/skillcage/home"), ("TMPDIR", "/skillcage/tmp")];
/// These differ from run to run, or say how the helper was started.
const UNSTEADY_VARIABLES: &[&str] = &["CLAUDE_SESSION_ID", "OLDPWD", "SHLVL", "_"];

/// A compiled WASI command.
#[derive(Clone)]
pub struct Helper {
    command: CommandPre<HostState>,
    path: PathBuf,
}

/// A helper's standard streams.
pub enum HelperStdio {
    /// The streams of this process.
    Inherited,
    /// Input, output and error output.
    Streams(
        Box<dyn AsyncRead + Send + Sync + Unpin>,
        [Box<dyn AsyncWrite + Send + Sync + Unpin>; 2],
    ),
}

/// One run of a helper.
pub struct HelperCall {
    /// The arguments, without the helper's name.
    pub arguments: Vec<String>,
    /// Its environment, with the real `HOME` and `TMPDIR` of the sandbox.
    pub env: BTreeMap<String, String>,
    /// Where relative paths start.
    pub cwd: PathBuf,
    /// Who guards its files.
    pub disk: HelperDisk,
    /// Its streams.
    pub stdio: HelperStdio,
    /// The caller keeps time, by dropping the future.
    pub limits: WasmLimits,
}

impl Runtime {
    /// Loads a WASI command of preview 1 or 2, and compiles it if the cache lacks it.
    pub fn helper(&self, module: &Path) -> Result<Helper, WasmError> {
        let component = self.helper_component(module)?;
        let mut linker = Linker::new(&self.engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)
            .and_then(|()| filesystem::replace_in(&mut linker))
            .map_err(invalid)?;
        let exit = |_: StoreContextMut<'_, HostState>, (status,): (u32,)| {
            Err::<(), _>(I32Exit(status.cast_signed()).into())
        };
        let use_absolute_paths = |mut store: StoreContextMut<'_, HostState>, (): ()| {
            store.data_mut().view.given = vec!["/".into()];
            Ok(())
        };
        let use_real_clock = |store: StoreContextMut<'_, HostState>, (): ()| {
            store.data().has_real_clock.store(true, Ordering::Relaxed);
            Ok(())
        };
        linker
            .instance(EXIT_INTERFACE)
            .and_then(|mut process| {
                process
                    .func_wrap("exit", exit)
                    .and(process.func_wrap("use-absolute-paths", use_absolute_paths))
                    .and(process.func_wrap("use-real-clock", use_real_clock))
            })
            .map_err(invalid)?;
        linker
            .instantiate_pre(&component)
            .and_then(CommandPre::new)
            .map(|command| Helper { command, path: module.to_owned() })
            .map_err(invalid)
    }
}

impl Helper {
    /// Gives its exit status.
    pub async fn run(&self, call: HelperCall) -> Result<u8, WasmError> {
        let limits = call.limits;
        let run = async {
            let mut store = Store::new(self.command.engine(), HostState::new(call, &self.path)?);
            store.limiter(|state| &mut state.budget);
            store.set_fuel(limits.fuel)?;
            store.set_epoch_deadline(1);
            store.epoch_deadline_async_yield_and_update(1);
            let command = self.command.instantiate_async(&mut store).await?;
            command.wasi_cli_run().call_run(&mut store).await
        };
        match run.await {
            Ok(result) => Ok(result.is_err().into()),
            Err(error) => error
                .downcast_ref::<I32Exit>()
                .map(|exit| exit.0 as u8)
                .ok_or_else(|| limits.explain(&error)),
        }
    }
}

impl HostState {
    fn new(call: HelperCall, module: &Path) -> wasmtime::Result<Self> {
        let HelperCall { arguments, mut env, cwd, disk, stdio, limits } = call;
        let argv = [vec![module.file_name().unwrap_or_default().display().to_string()], arguments]
            .concat();
        env.insert(
            OWN_FOLDER.into(),
            cwd.join(module).parent().unwrap_or(&cwd).display().to_string(),
        );
        env.retain(|name, _| !UNSTEADY_VARIABLES.contains(&name.as_str()));
        env.insert("PWD".into(), cwd.display().to_string());
        let alias = |(name, alias): (&str, &'static str)| {
            Some((alias, env.insert(name.into(), alias.into())?.into()))
        };
        let aliases: Vec<(_, PathBuf)> = PRIVATE_DIRS.into_iter().filter_map(alias).collect();
        let named =
            argv.iter().map(|word| word.rsplit_once('=').map_or(word.as_str(), |(_, value)| value));
        let dirs = env
            .iter()
            .filter(|(name, _)| {
                *name == "PWD" || *name == OWN_FOLDER || name.starts_with("CLAUDE_")
            })
            .map(|(_, value)| value.as_str());
        let given = named
            .chain(dirs)
            .filter(|path| path.starts_with('/') && path.len() > 1)
            .map(PathBuf::from)
            .collect();

        let mut wasi = WasiCtxBuilder::new();
        wasi.args(&argv)
            .envs(&env.iter().collect::<Vec<_>>())
            .allow_blocking_current_thread(matches!(stdio, HelperStdio::Inherited));
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        let has_real_clock = Arc::<AtomicBool>::default();
        wasi.wall_clock(WallClock(Arc::clone(&has_real_clock)))
            .monotonic_clock(CountingClock::default());
        wasi.secure_random(StdRng::seed_from_u64(0))
            .insecure_random(StdRng::seed_from_u64(1))
            .insecure_random_seed(0);
        // Only handles to start paths from. The directory behind them is never used.
        let (_, private_dir) =
            aliases.first().ok_or_else(|| WasmError::Unavailable("HOME is not set".into()))?;
        wasi.preopened_dir(private_dir, ".", FsPerms::ReadWrite)?.preopened_dir(
            private_dir,
            "/",
            FsPerms::ReadWrite,
        )?;
        match stdio {
            HelperStdio::Inherited => wasi.inherit_stdio(),
            HelperStdio::Streams(stdin, outputs) => {
                let [stdout, stderr] =
                    outputs.map(|stream| AsyncStdoutStream::new(WRITE_BUDGET, stream));
                wasi.stdin(AsyncStdinStream::new(stdin)).stdout(stdout).stderr(stderr)
            }
        };
        let view = PathMapping { disk, cwd, aliases, given, opened: HashMap::new() };
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Ok(Self { table, view, wasi: wasi.build(), budget: limits.budget(), has_real_clock })
    }
}

/// It stands still until the helper asks for the real time.
struct WallClock(Arc<AtomicBool>);

impl HostWallClock for WallClock {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        if self.0.load(Ordering::Relaxed) {
            std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
        } else {
            FIXED_TIME
        }
    }
}

/// Moves on with each look, so that a program that waits for time to pass comes to an end.
#[derive(Default)]
struct CountingClock(AtomicU64);

impl HostMonotonicClock for CountingClock {
    fn resolution(&self) -> u64 {
        NANOSECONDS_PER_LOOK
    }

    fn now(&self) -> u64 {
        (self.0.fetch_add(1, Ordering::Relaxed) + 1) * NANOSECONDS_PER_LOOK
    }
}
