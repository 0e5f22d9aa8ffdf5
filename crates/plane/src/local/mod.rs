//! Runs planes as processes on the hub's machine. The processes end with the hub, and their data stays in the
//! hub's data directory.

mod programs;
mod supervisor;
mod trial;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use towline_api::objects::KubernetesVersion;
use towline_api::{ClusterId, Digest, HubUrl, JoinToken};

pub use self::programs::ProgramError;
use self::programs::Programs;
pub use self::supervisor::exec_component;
use self::supervisor::{ProcessSpec, SupervisedProcess};
use crate::config::{AgentSettings, Component, ControlPlaneConfig, Ports, Program};
use crate::error::StepError;
use crate::flow::Reporter;
use crate::ports::free_port;
use crate::provider::{ExpectedData, Provider, data_is_gone};
use crate::state::Plane;

const EGRESS: &str = "egress.sock";
/// The file that records the port of the plane's API server.
const PORT_FILE: &str = "port";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A program that crashes this often during its start is assumed never to start.
const MAX_CRASHES: u32 = 3;
/// The memory of one idle plane, with a margin.
const MIB_PER_PLANE: u64 = 700;

/// The settings of a [`LocalProvider`].
pub struct LocalOptions {
    /// The directory in which each plane gets a subdirectory.
    pub dir: PathBuf,
    /// Directories that each hold the programs of one version. If there are none, `PATH` is searched.
    pub programs: Vec<PathBuf>,
    /// The address on which API servers listen. With `None` they listen on loopback, and no worker can join.
    pub address: Option<Ipv4Addr>,
    /// How many planes may run at once. `None` allows as many as fit in memory.
    pub max_running: Option<u16>,
    /// The path of the towline binary, which launches each program and runs the agent.
    pub binary: PathBuf,
    /// The URL at which the planes' agents dial the hub.
    pub hub: HubUrl,
}

/// Runs and supervises the processes of local planes.
pub struct LocalProvider {
    options: LocalOptions,
    programs: Programs,
    running: Mutex<HashMap<(ClusterId, Component), Arc<Running>>>,
}

struct Running {
    /// A digest of the version, commands and files with which the component was started.
    digest: Digest,
    processes: Vec<SupervisedProcess>,
}

/// Returns the machine's memory, or the container's limit if that is lower.
fn memory_mib() -> Option<u64> {
    let total =
        fs::read_to_string("/proc/meminfo").ok()?.split_whitespace().nth(1)?.parse::<u64>().ok()?
            >> 10;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit =
        limits.iter().find_map(|file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok());
    Some(limit.map_or(total, |bytes| total.min(bytes >> 20)))
}

fn failed(path: &Path) -> impl Fn(std::io::Error) -> StepError {
    move |error| StepError::permanent(format!("cannot write {}: {error}", path.display()))
}

fn make_folder(path: &Path) -> Result<(), StepError> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed(path))
}

/// Writes a component's files. They need no fsync, because each start writes them again.
fn write_files(folder: &Path, files: &BTreeMap<String, String>) -> Result<(), StepError> {
    make_folder(folder)?;
    files.iter().try_for_each(|(name, text)| {
        let file = fs::OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(folder.join(name));
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(failed(folder))
    })
}

/// Fails if one of the programs keeps crashing.
fn check_crashes(processes: &[SupervisedProcess]) -> Result<(), StepError> {
    let mut crashes = processes.iter().filter_map(SupervisedProcess::crashes);
    match crashes.find(|crashes| crashes.count >= MAX_CRASHES) {
        Some(crashes) => Err(StepError::Permanent(crashes.cause, crashes.last_lines)),
        None => Ok(()),
    }
}

impl LocalProvider {
    /// Creates a provider that runs no plane yet.
    pub fn new(options: LocalOptions) -> Self {
        Self {
            programs: Programs::new(options.programs.clone()),
            options,
            running: Mutex::default(),
        }
    }

    /// Returns how many planes may run at once: the configured limit, or else as many as fit in memory.
    pub fn max_running(&self) -> usize {
        self.options.max_running.map_or_else(
            || memory_mib().map_or(1, |mib| (mib / MIB_PER_PLANE).max(1) as usize),
            usize::from,
        )
    }

    /// Returns the address on which API servers listen, or `None` if they listen only on loopback.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.options.address
    }

    pub(crate) async fn version(
        &self,
        wanted: Option<KubernetesVersion>,
    ) -> Result<KubernetesVersion, ProgramError> {
        Ok(self.programs.find(wanted).await?.0)
    }

    /// Whether all of the plane's components are supervised. One of their programs may still be restarting.
    pub fn is_running(&self, id: ClusterId) -> bool {
        let running = self.running.lock();
        Component::ALL.iter().all(|component| running.contains_key(&(id, *component)))
    }

    /// Says which of the plane's programs has crashed recently, and why.
    pub fn last_crash(&self, id: ClusterId) -> Option<String> {
        let running = self.running.lock();
        let components =
            Component::ALL.into_iter().filter_map(|component| running.get(&(id, component)));
        components
            .flat_map(|component| &component.processes)
            .find_map(|process| Some(process.crashes()?.cause))
    }

    async fn stop_component(&self, id: ClusterId, component: Component) {
        let found = self.running.lock().get(&(id, component)).cloned();
        join_all(found.iter().flat_map(|running| &running.processes).map(SupervisedProcess::stop))
            .await;
        self.running.lock().remove(&(id, component));
    }

    /// Stops every plane, and removes the keys from the disk. The hub calls this when it shuts down.
    pub async fn stop_all(&self) {
        for component in Component::ALL.into_iter().rev() {
            let ids: Vec<_> = self
                .running
                .lock()
                .keys()
                .filter(|(_, other)| *other == component)
                .map(|(id, _)| *id)
                .collect();
            join_all(ids.into_iter().map(|id| self.stop_component(id, component))).await;
            // Remove the files, which hold keys. The agent's identity is in a subdirectory and stays,
            // because its join token is spent.
            let components =
                self.folders().filter_map(|folder| folder.join(component.name()).read_dir().ok());
            components.flatten().flatten().for_each(|file| drop(fs::remove_file(file.path())));
        }
    }

    /// Whether the plane's agent runs or has stored an identity. If neither is so, an agent may have spent
    /// the join token and exited before it stored its identity.
    pub(crate) fn has_agent(&self, plane: &Plane) -> bool {
        self.running.lock().contains_key(&(plane.id, Component::Api))
            || self
                .folder(plane)
                .join(Component::Api.name())
                .join("identity/identity.json")
                .exists()
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.options.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Returns a free port that no other plane expects to use when it wakes.
    fn unclaimed_port(&self) -> Result<u16, StepError> {
        let read = |folder: PathBuf| fs::read_to_string(folder.join(PORT_FILE)).ok()?.parse().ok();
        let claimed: Vec<u16> = self.folders().filter_map(read).collect();
        // `free_port` hands ports out in turn, so this many tries get past all the claimed ones.
        for _ in 0..claimed.len() {
            match free_port()? {
                port if claimed.contains(&port) => {}
                port => return Ok(port),
            }
        }
        Ok(free_port()?)
    }

    fn folder(&self, plane: &Plane) -> PathBuf {
        self.options.dir.join(format!("{}-{}", plane.name, plane.id))
    }

    /// Says how to run each program in `folder`, with its log in the directory `logs`.
    async fn process_specs(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
        programs: Vec<Program>,
        folder: &Path,
        logs: &Path,
    ) -> Result<Vec<ProcessSpec>, StepError> {
        let (_, paths) =
            self.programs.find(Some(config.version)).await.map_err(StepError::permanent)?;
        let binary = &self.options.binary;
        let spec = |program: Program| ProcessSpec {
            plane: plane.name.clone(),
            launcher: binary.clone(),
            path: paths.get(program.name).unwrap_or(binary).clone(),
            folder: folder.to_owned(),
            log: logs.join(format!("{}.log", program.name.replace("towline", "agent"))),
            program,
        };
        Ok(programs.into_iter().map(spec).collect())
    }

    fn bind(&self) -> Ipv4Addr {
        self.options.address.unwrap_or(Ipv4Addr::LOCALHOST)
    }
}

#[async_trait(?Send)]
impl Provider for LocalProvider {
    async fn prepare(
        &self,
        plane: &Plane,
        data: ExpectedData,
        _: Reporter<'_>,
    ) -> Result<Ports, StepError> {
        let folder = self.folder(plane);
        let has_data = data == ExpectedData::Required;
        if has_data && !folder.join("data/member").exists() {
            return Err(data_is_gone(plane, &folder.join("data").display()));
        }
        make_folder(&folder)?;
        let runs = |component| self.running.lock().contains_key(&(plane.id, component));
        let earlier = plane.status.ports;
        // An etcd that was killed in its first start has no members, and never serves.
        if data == ExpectedData::Nothing && !runs(Component::Etcd) {
            // An agent binds its roles when it enrols, so it must do that again.
            self.stop_component(plane.id, Component::Api).await;
            for lost in ["data", Component::Api.name()] {
                let _ = fs::remove_dir_all(folder.join(lost));
            }
        }
        let keep = |component, address, port: fn(Ports) -> u16| {
            earlier
                .map(port)
                .filter(|port| runs(component) || TcpListener::bind((address, *port)).is_ok())
        };
        let inner = |port| {
            keep(Component::Etcd, Ipv4Addr::LOCALHOST, port)
                .map_or_else(|| self.unclaimed_port(), Ok)
        };
        let api = match (keep(Component::Api, self.bind(), |ports| ports.api), earlier) {
            (Some(port), _) => port,
            // The port cannot change, because the plane's workers dial it.
            (None, Some(Ports { api, .. })) if has_data && self.options.address.is_some() => {
                return Err(StepError::transient(format!(
                    "cannot listen at {}:{api}; another program may have that port",
                    self.bind()
                )));
            }
            (None, _) => self.unclaimed_port()?,
        };
        fs::write(folder.join(PORT_FILE), api.to_string()).map_err(failed(&folder))?;
        Ok(Ports {
            api,
            etcd: inner(|ports| ports.etcd)?,
            etcd_peer: inner(|ports| ports.etcd_peer)?,
        })
    }

    async fn addresses(&self, _: &Plane, _: Reporter<'_>) -> Result<Vec<String>, StepError> {
        Ok(self.options.address.iter().map(ToString::to_string).collect())
    }

    async fn config(
        &self,
        plane: &Plane,
        version: KubernetesVersion,
        ports: Ports,
        token: JoinToken,
    ) -> Result<ControlPlaneConfig, StepError> {
        let etcd = format!("127.0.0.1:{}", ports.etcd);
        let hub = Some(self.options.hub.clone());
        let agent = AgentSettings {
            token,
            hub,
            domain: plane.spec.domain(),
            etcd,
            further_etcd: Vec::new(),
            egress: EGRESS.to_owned(),
            secret: None,
            outer_ca: None,
        };
        Ok(ControlPlaneConfig {
            version,
            domain: plane.spec.domain(),
            networks: plane.spec.networks,
            ports,
            bind: self.bind(),
            advertise: plane.status.advertised(),
            api_host: self.bind().to_string(),
            etcd_hosts: vec!["127.0.0.1".to_owned()],
            has_old_etcd: self
                .programs
                .has_old_etcd(version)
                .await
                .map_err(StepError::permanent)?,
            settings: plane.status.settings.clone(),
            audit_log: "../audit.log".to_owned(),
            hosts: Vec::new(),
            data: "../data".to_owned(),
            scratch: ".".to_owned(),
            etcd_prefix_index: plane.status.etcd_prefix_index,
            quota: plane.etcd_quota(),
            agent: Some(agent),
        })
    }

    async fn start(
        &self,
        plane: &Plane,
        component: Component,
        config: &ControlPlaneConfig,
        files: BTreeMap<String, String>,
        _: Reporter<'_>,
    ) -> Result<(), StepError> {
        let plane_dir = self.folder(plane);
        let folder = plane_dir.join(component.name());
        let specs = self
            .process_specs(plane, config, config.programs(component), &folder, &plane_dir)
            .await?;
        let commands: Vec<_> = specs.iter().map(|spec| (&spec.path, &spec.program.flags)).collect();
        let version = (component != Component::Etcd).then_some(config.version);
        let digest = towline_pki::digest(format!("{version:?} {commands:?} {files:?}").as_bytes());
        let found = self
            .running
            .lock()
            .get(&(plane.id, component))
            .filter(|running| {
                running.digest == digest
                    && !running.processes.iter().any(SupervisedProcess::is_stopped)
            })
            .cloned();
        let running = match found {
            Some(running) => running,
            None => {
                self.stop_component(plane.id, component).await;
                let _ = fs::remove_file(folder.join(EGRESS));
                write_files(&folder, &files)?;
                let running = Arc::new(Running {
                    digest,
                    processes: specs.into_iter().map(SupervisedProcess::start).collect(),
                });
                self.running.lock().insert((plane.id, component), running.clone());
                running
            }
        };
        loop {
            let serves = match component {
                Component::Etcd => {
                    tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, config.ports.etcd))
                        .await
                        .is_ok()
                }
                Component::Api => folder.join(EGRESS).exists(),
                Component::Controllers => {
                    running.processes.iter().all(SupervisedProcess::has_started)
                }
            };
            if serves {
                return Ok(());
            }
            if let Err(error) = check_crashes(&running.processes) {
                self.stop_component(plane.id, component).await;
                return Err(error);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn try_settings(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
        _: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.run_trial(plane, config).await
    }

    async fn stop(
        &self,
        plane: &Plane,
        component: Component,
        _: Reporter<'_>,
    ) -> Result<(), StepError> {
        self.stop_component(plane.id, component).await;
        // No key stays on the disk unencrypted.
        let _ = fs::remove_dir_all(self.folder(plane).join(component.name()));
        Ok(())
    }

    async fn erase(&self, plane: &Plane, _: Reporter<'_>) -> Result<(), StepError> {
        let folder = self.folder(plane);
        if folder.exists() { fs::remove_dir_all(&folder).map_err(failed(&folder)) } else { Ok(()) }
    }
}
