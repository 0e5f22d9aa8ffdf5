//! The settings of an installed node's programs, and their systemd units. This module does no I/O.
//!
//! Every value that reaches a unit is a constant, an address or a checked name, so none needs quoting.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use towline_api::objects::DefaultAddons;
use towline_api::{Image, NodeName};

use super::checks::KERNEL_MODULES;
use super::layout::{
    CNI_CONFIGS, CNI_PLUGINS, CONTAINERD_UNIT, DATA, KUBELET_UNIT, PROGRAM_ROOT, STATE,
    WORKER_UNIT, socket,
};
use super::system::SYSTEM_PATH;
use crate::folder::kubelet_flags;

/// The choices and the facts that a node's settings depend on.
pub(super) struct NodeSettings<'a> {
    pub(super) node: &'a NodeName,
    pub(super) node_ip: Option<Ipv4Addr>,
    pub(super) pause_image: Option<&'a Image>,
    /// A `NoSchedule` taint with which the Node is registered.
    pub(super) startup_taint: Option<&'a str>,
    /// Whether root lacks some of its powers, as it does where the machine is itself a container.
    pub(super) is_confined: bool,
}

impl NodeSettings<'_> {
    /// Returns `containerd.toml`, in the version that containerd 1.6 to 2 all read.
    pub(super) fn containerd(&self) -> String {
        let pause = self.pause_image.map(|image| format!("sandbox_image = {:?}\n", image.as_str()));
        format!(
            r#"version = 2
root = "{DATA}/containerd"
state = "{STATE}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{socket}"

[plugins."io.containerd.grpc.v1.cri"]
{pause}netns_mounts_under_state_dir = true
restrict_oom_score_adj = {is_confined}
disable_apparmor = {is_confined}
cni = {{ bin_dir = "{CNI_PLUGINS}", conf_dir = "{CNI_CONFIGS}" }}
registry = {{ config_path = "/etc/containerd/certs.d" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true, Root = "{STATE}/runc" }}
"#,
            socket = socket(),
            pause = pause.unwrap_or_default(),
            is_confined = self.is_confined,
        )
    }

    /// Returns the fields that the kubelet's configuration has beyond those of any node.
    pub(super) fn kubelet(&self) -> Value {
        let taints = self.startup_taint.map(|key| json!({"key": key, "effect": "NoSchedule"}));
        json!({
            "containerRuntimeEndpoint": format!("unix://{}", socket()),
            "cgroupDriver": "systemd", "failCgroupV1": false, "failSwapOn": false,
            "oomScoreAdj": if self.is_confined { 0 } else { -999 },
            "volumePluginDir": format!("{DATA}/volume-plugins"),
            "registerWithTaints": Vec::from_iter(taints),
        })
    }

    /// Returns the name and the text of each unit.
    pub(super) fn units(&self) -> [(&'static str, String); 3] {
        let node_ip = self.node_ip.map(|address| format!(" --node-ip {address}"));
        // With `KillMode=process`, containers outlive a restart of containerd.
        let containerd = format!(
            "ExecStartPre=-/usr/bin/env modprobe --all --quiet {modules}
ExecStart={PROGRAM_ROOT}/bin/containerd --config {DATA}/containerd.toml
Type=notify
Delegate=yes
KillMode=process
LimitNOFILE=1048576
TasksMax=infinity
OOMScoreAdjust={score}",
            modules = KERNEL_MODULES.join(" "),
            score = if self.is_confined { 0 } else { -999 },
        );
        // The plane may have hibernated while the machine was off, so the old pod subnet is not trusted.
        let kubelet = format!(
            "ExecStartPre=/bin/sh -c 'test -d {state} || rm -f {config}'
ExecStart={PROGRAM_ROOT}/bin/kubelet {flags}{node_ip}",
            state = DefaultAddons::NETWORK_STATE,
            config = DefaultAddons::CNI_CONFIG,
            flags = kubelet_flags(self.node),
            node_ip = node_ip.unwrap_or_default(),
        );
        let worker = format!(
            "ExecStart={PROGRAM_ROOT}/bin/towline worker --data-dir . --restart-kubelet 'systemctl restart {KUBELET_UNIT}'"
        );
        [
            (CONTAINERD_UNIT, self.unit("containerd", "", &containerd)),
            (KUBELET_UNIT, self.unit("kubelet", &format!(" {CONTAINERD_UNIT}"), &kubelet)),
            (WORKER_UNIT, self.unit("worker", "", &worker)),
        ]
    }

    fn unit(&self, program: &str, needs: &str, service: &str) -> String {
        format!(
            "# towline node install replaces this file. Keep your changes in a drop-in: systemctl edit
[Unit]
Description=The {program} of the towline node {node}
Wants=network-online.target{needs}
After=network-online.target{needs}
StartLimitIntervalSec=0

[Service]
WorkingDirectory={DATA}
Environment=PATH={PROGRAM_ROOT}/bin:{SYSTEM_PATH}
{service}
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
",
            node = self.node
        )
    }
}
