//! nginx in place of an API server: a fast server for benchmarks, or a server that misbehaves.

use anyhow::Result;
use towline_api::{Kubeconfig, KubeconfigCluster, KubeconfigUser};
use towline_runtime::yaml;

use crate::{KubeEnv, Nginx, free_port};

/// An nginx that answers enough of the Kubernetes API for an agent to start.
pub struct FakeApiServer {
    /// The server.
    pub nginx: Nginx,
    /// A client whose kubeconfig points straight at the server.
    pub direct: KubeEnv,
}

impl FakeApiServer {
    /// The bearer token in the kubeconfig, which the agent sends to the server.
    pub const TOKEN: &str = "credential-of-the-cluster";
    /// The size of `/large`.
    pub const LARGE_BYTES: u64 = 256 << 20;

    /// Serves 1 KiB at `/small`, a large file at `/large`, its connection counts at `/connections`,
    /// and whatever `locations` adds.
    pub fn start(locations: &str) -> Result<Self> {
        let server = format!(
            r#"default_type application/json; send_timeout 1h;
            location = /version {{ return 200 '{{}}'; }}
            location /apis/ {{ return 201 '{{"status": {{"allowed": true}}}}'; }}
            location = /small {{ return 200 '{}'; }}
            location = /connections {{ stub_status; }}
            {locations}"#,
            "x".repeat(1024)
        );
        let nginx = Nginx::start("127.0.0.1", free_port()?, "http2", "", &server)?;
        std::fs::File::create(nginx.root().join("large"))?.set_len(Self::LARGE_BYTES)?;
        let ca = std::fs::read_to_string(nginx.tls.ca())?;
        let cluster =
            KubeconfigCluster::new(format!("https://127.0.0.1:{}", nginx.port), Some(&ca));
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add(
            "upstream",
            None,
            cluster,
            KubeconfigUser::Token { token: Self::TOKEN.to_owned() },
        );
        Ok(Self { direct: KubeEnv::new(&yaml::write_for_kubectl(&kubeconfig))?, nginx })
    }
}
