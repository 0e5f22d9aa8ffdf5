//! nginx with libmodsecurity, which towline's firewall is compared with, and the rules that both run.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{Process, command, free_port, listening, scratch};

/// The file that loads Debian's unmodified `modsecurity-crs`.
pub const DEBIAN_CRS: &str = "/usr/share/modsecurity-crs/owasp-crs.load";
/// The variable that names the folder of another CRS release to compare with.
const OTHER_CRS: &str = "TOWLINE_TEST_CRS";

const SETTINGS: &str = r#"SecRuleEngine On
SecRequestBodyAccess On
SecResponseBodyMimeType text/plain text/html
SecAuditEngine Off
SecRule REQUEST_HEADERS:Content-Type "@rx ^(?:application|text)/(?:[a-z]+\+)?xml" "id:200000,phase:1,pass,nolog,t:lowercase,ctl:requestBodyProcessor=XML"
SecRule REQUEST_HEADERS:Content-Type "@rx ^application/(?:[a-z.-]+\+)?json" "id:200001,phase:1,pass,nolog,t:lowercase,ctl:requestBodyProcessor=JSON"
SecRule REQBODY_ERROR "!@eq 0" "id:200002,phase:2,deny,status:400,log"
SecRule MULTIPART_STRICT_ERROR "!@eq 0" "id:200003,phase:2,deny,status:400,log"
"#;

/// A rules file that loads the CRS, and that both engines can read.
pub struct Crs(TempDir);

impl Crs {
    /// Writes the file for this paranoia level, with or without inspection of response bodies.
    pub fn new(paranoia: u8, reads_responses: bool) -> Result<Self> {
        let [setup, rules] = match std::env::var(OTHER_CRS) {
            Ok(folder) => [format!("{folder}/crs-setup.conf.example"), format!("{folder}/rules")],
            Err(_) => ["/etc/modsecurity/crs/crs-setup.conf", "/usr/share/modsecurity-crs/rules"]
                .map(str::to_owned),
        };
        let text = format!(
            "{SETTINGS}SecResponseBodyAccess {}\nInclude {setup}\n\
             SecAction \"id:900000,phase:1,pass,nolog,setvar:tx.paranoia_level={paranoia},setvar:tx.blocking_paranoia_level={paranoia}\"\n\
             Include {rules}/*.conf\n",
            if reads_responses { "On" } else { "Off" }
        );
        let crs = Self(scratch("rules")?);
        fs::write(crs.path(), text)?;
        Ok(crs)
    }

    /// Returns the path of the rules file.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("rules.conf")
    }
}

/// nginx with libmodsecurity, as a reverse proxy.
pub struct ModSecurity {
    /// The nginx process.
    pub process: Process,
    /// The loopback port on which nginx serves plain HTTP.
    pub port: u16,
    dir: TempDir,
}

impl ModSecurity {
    /// Starts one process in front of `backend`. With `is_logged`, its log has every match.
    pub fn start(rules: &Path, backend: &str, is_logged: bool) -> Result<Self> {
        let dir = scratch("modsecurity")?;
        let port = free_port()?;
        let (level, log) = if is_logged { ("info", "connections ids") } else { ("error", "off") };
        let config = format!(
            "load_module /usr/lib/nginx/modules/ndk_http_module.so;
            load_module /usr/lib/nginx/modules/ngx_http_modsecurity_module.so;
            daemon off; master_process off; pid pid; error_log stderr {level};
            events {{ worker_connections 4096; }}
            http {{
                log_format ids '$connection $http_x_request_id'; access_log {log};
                keepalive_requests 100000000; client_body_buffer_size 1m;
                client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
                uwsgi_temp_path temp; scgi_temp_path temp;
                upstream backend {{ server {backend}; keepalive 128; keepalive_requests 100000000; }}
                server {{
                    listen 127.0.0.1:{port}; modsecurity on; modsecurity_rules_file {rules:?};
                    location / {{ proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection ''; }}
                }}
            }}"
        );
        fs::write(dir.path().join("nginx.conf"), config)?;
        let mut nginx = command("nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let mut process = Process::start(&mut nginx, &dir.path().join("log"))?;
        listening(&mut process, "127.0.0.1", port)?;
        Ok(Self { process, port, dir })
    }

    /// Returns each request's `X-Request-Id`, with the lines that were logged about its connection.
    pub fn logged(&self) -> Result<Vec<(String, Vec<String>)>> {
        let log = String::from_utf8_lossy(&fs::read(self.dir.path().join("log"))?).into_owned();
        let mut by_connection = std::collections::HashMap::<_, Vec<_>>::new();
        for (number, line) in
            log.lines().filter_map(|line| line.split_once(": *")?.1.split_once(' '))
        {
            by_connection.entry(number).or_default().push(line.to_owned());
        }
        let one = |line: &str| {
            let (number, id) =
                line.split_once(' ').context("a line of the access log is malformed")?;
            Ok((id.to_owned(), by_connection.remove(number).unwrap_or_default()))
        };
        fs::read_to_string(self.dir.path().join("connections"))?.lines().map(one).collect()
    }
}
