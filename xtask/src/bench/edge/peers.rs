//! Other proxies, set up alike: one thread, no access log, one certificate, and kept connections to the backend.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Process, ServerCertificate, command};

use super::{BACKEND_IP, BACKEND_PORT, Proxy, two_ports};

pub(super) const HOST: &str = "localhost";

pub(super) fn nginx(dir: &Path, tls: &ServerCertificate) -> Result<Proxy> {
    let ports @ [http, https] = two_ports()?;
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; keepalive_requests 100000000;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            uwsgi_temp_path temp; scgi_temp_path temp;
            upstream backend {{ server {BACKEND_IP}:{BACKEND_PORT}; keepalive 128; keepalive_requests 100000000; }}
            server {{
                listen 127.0.0.1:{http}; listen 127.0.0.1:{https} ssl http2; server_name {HOST};
                ssl_certificate {:?}; ssl_certificate_key {:?}; ssl_protocols TLSv1.3;
                location / {{
                    proxy_pass http://backend; proxy_http_version 1.1;
                    proxy_set_header Connection ''; proxy_set_header Host $http_host;
                    proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Real-IP $remote_addr;
                    proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Port $server_port;
                    proxy_set_header X-Forwarded-Proto $scheme;
                    location /large/ {{
                        proxy_pass http://backend; proxy_buffering off; proxy_request_buffering off;
                        proxy_buffer_size 64k; proxy_buffers 4 64k; client_body_buffer_size 64k;
                    }}
                }}
            }}
        }}",
        tls.certificate(),
        tls.key(),
    );
    fs::write(dir.join("nginx.conf"), config)?;
    let mut nginx = command("nginx");
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    Proxy::once_listening("nginx", Process::start(&mut nginx, &dir.join("nginx.log"))?, ports)
}

pub(super) fn haproxy(dir: &Path, tls: &ServerCertificate) -> Result<Proxy> {
    let ports @ [http, https] = two_ports()?;
    let config = format!(
        "global
            nbthread 1
            maxconn 400
        defaults
            mode http
            timeout connect 5s
            timeout client 10m
            timeout server 10m
        frontend front
            bind 127.0.0.1:{http}
            bind 127.0.0.1:{https} ssl crt both.pem alpn h2,http/1.1
            http-request set-header X-Forwarded-For %[src]
            http-request set-header X-Real-IP %[src]
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Port %[dst_port]
            http-request set-header X-Forwarded-Proto %[ssl_fc,iif(https,http)]
            use_backend back if {{ req.hdr(host),field(1,:) -i {HOST} }}
        backend back
            http-reuse always
            server only {BACKEND_IP}:{BACKEND_PORT}\n"
    );
    fs::write(dir.join("both.pem"), [fs::read(tls.certificate())?, fs::read(tls.key())?].concat())?;
    fs::write(dir.join("haproxy.cfg"), config)?;
    let mut haproxy = command("haproxy");
    haproxy.args(["-db", "-f", "haproxy.cfg"]).current_dir(dir);
    Proxy::once_listening("HAProxy", Process::start(&mut haproxy, &dir.join("haproxy.log"))?, ports)
}

/// Starts Traefik, which sends the same forwarding headers by default.
pub(super) fn traefik(program: &Path, dir: &Path, tls: &ServerCertificate) -> Result<Proxy> {
    let rule = format!("Host(`{HOST}`)");
    let routes = json!({
        "http": {
            "routers": {
                "plain": {"entryPoints": ["plain"], "rule": rule, "service": "back"},
                "secure": {"entryPoints": ["secure"], "rule": rule, "service": "back", "tls": {}},
            },
            "services": {"back": {"loadBalancer": {"servers": [{"url": format!("http://{BACKEND_IP}:{BACKEND_PORT}")}]}}},
        },
        "tls": {"certificates": [{"certFile": tls.certificate(), "keyFile": tls.key()}]},
    });
    fs::write(dir.join("routes.yaml"), routes.to_string())?;
    start_traefik(command(program).arg("--providers.file.filename=routes.yaml"), dir, two_ports()?)
}

/// Starts a Traefik whose command already names its source of routes.
pub(super) fn start_traefik(
    traefik: &mut Command,
    dir: &Path,
    ports @ [http, https]: [u16; 2],
) -> Result<Proxy> {
    traefik.env("GOMAXPROCS", "1").current_dir(dir).args([
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        &format!("--entryPoints.plain.address=127.0.0.1:{http}"),
        &format!("--entryPoints.secure.address=127.0.0.1:{https}"),
    ]);
    Proxy::once_listening("Traefik", Process::start(traefik, &dir.join("traefik.log"))?, ports)
}
