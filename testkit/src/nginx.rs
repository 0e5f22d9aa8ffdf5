//! nginx, as one process that serves TLS on one port.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;
use towline_api::Period;
use towline_pki::{Authority, CertificateProfile, Usage};

use crate::cluster::scratch;
use crate::{Process, command, listening};

/// A certificate from a CA that has nothing to do with any hub.
pub struct ServerCertificate {
    dir: TempDir,
}

impl ServerCertificate {
    /// Issues a certificate for `host` from a new CA. It lasts one day.
    pub fn new(host: &str) -> Result<Self> {
        let ca = Authority::generate("unrelated")?;
        let profile = CertificateProfile {
            hosts: vec![host.to_owned()],
            ..CertificateProfile::new(host, Usage::Server, Period::from_secs(86_400))
        };
        let (certificate, key) = ca.issue_with_key(&profile)?;
        let files = Self { dir: scratch("tls")? };
        fs::write(files.ca(), ca.certificate().to_pem())?;
        fs::write(files.certificate(), certificate.to_pem())?;
        fs::write(files.key(), key.expose_pem())?;
        Ok(files)
    }

    /// Returns the path of the CA's certificate.
    pub fn ca(&self) -> PathBuf {
        self.dir.path().join("ca.crt")
    }

    /// Returns the path of the server's certificate.
    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("tls.crt")
    }

    /// Returns the path of the server's private key.
    pub fn key(&self) -> PathBuf {
        self.dir.path().join("tls.key")
    }
}

/// A running nginx.
pub struct Nginx {
    /// The nginx process.
    pub process: Process,
    /// The port on which nginx serves TLS.
    pub port: u16,
    /// The certificate that nginx presents.
    pub tls: ServerCertificate,
    dir: TempDir,
}

impl Nginx {
    /// Starts nginx. `listen` holds further parameters of the `listen` directive, and `http` and `server`
    /// hold directives for those blocks. `$root` in them stands for [`Self::root`].
    pub fn start(host: &str, port: u16, listen: &str, http: &str, server: &str) -> Result<Self> {
        Self::start_with("", host, port, listen, http, server)
    }

    /// Starts nginx with the headers-more module. `http` holds whole `server` blocks, on other ports.
    pub fn with_headers_more(http: &str) -> Result<Self> {
        let module = "load_module /usr/lib/nginx/modules/ngx_http_headers_more_filter_module.so;";
        Self::start_with(module, "127.0.0.1", crate::free_port()?, "", http, "")
    }

    fn start_with(
        main: &str,
        host: &str,
        port: u16,
        listen: &str,
        http: &str,
        server: &str,
    ) -> Result<Self> {
        let dir = scratch("nginx")?;
        let tls = ServerCertificate::new(host)?;
        let config = format!(
            "{main} daemon off; master_process off; pid pid; error_log stderr; worker_rlimit_nofile 8192;
            events {{ worker_connections 4096; }}
            http {{
                access_log off; keepalive_requests 100000000;
                client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
                uwsgi_temp_path temp; scgi_temp_path temp;
                {http}
                server {{
                    listen {host}:{port} ssl {listen}; root $root;
                    ssl_certificate {:?}; ssl_certificate_key {:?}; ssl_protocols TLSv1.3;
                    {server}
                }}
            }}",
            tls.certificate(),
            tls.key(),
        );
        fs::write(
            dir.path().join("nginx.conf"),
            config.replace("$root", &dir.path().to_string_lossy()),
        )?;
        let mut nginx = command("nginx");
        let mut process = Process::start(
            nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()),
            &dir.path().join("log"),
        )?;
        listening(&mut process, host, port)?;
        Ok(Self { process, port, tls, dir })
    }

    /// Starts the plainest load balancer that can pass a WebSocket to the hub on `hub_port`. It speaks HTTP/2
    /// to clients, and buffers unless told not to. It logs `STATUS UPGRADE PATH` to the file `upgrades`.
    pub fn in_front_of(host: &str, port: u16, hub_port: u16) -> Result<Self> {
        Self::cutting_idle(host, port, hub_port, "1h")
    }

    /// As [`Self::in_front_of`], but it cuts a response or a WebSocket that is quiet for `idle`.
    pub fn cutting_idle(host: &str, port: u16, hub_port: u16, idle: &str) -> Result<Self> {
        let http = "map $http_upgrade $connection_upgrade { default upgrade; '' close; }
            log_format upgrades '$status $http_upgrade $uri';";
        let server = format!(
            "client_max_body_size 0; access_log $root/upgrades upgrades if=$http_upgrade;
            location / {{
                proxy_pass https://127.0.0.1:{hub_port}; proxy_ssl_protocols TLSv1.2 TLSv1.3;
                proxy_http_version 1.1; proxy_read_timeout {idle};
                proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;
            }}"
        );
        Self::start(host, port, "http2", http, &server)
    }

    /// Returns the folder that nginx serves files from.
    pub fn root(&self) -> &std::path::Path {
        self.dir.path()
    }
}
