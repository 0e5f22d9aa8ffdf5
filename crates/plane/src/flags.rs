//! The command line of each program. File names are relative to the plane's folder.

use crate::{SERVICE_NETWORK, Spec};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ports {
    pub(crate) api: u16,
    pub(crate) etcd: u16,
    pub(crate) etcd_peer: u16,
}

fn split(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

pub(crate) fn etcd(spec: &Spec, ports: Ports) -> Vec<String> {
    let [client, peer] =
        [ports.etcd, ports.etcd_peer].map(|port| format!("https://127.0.0.1:{port}"));
    // etcd 3.4 cannot be asked for progress, so the API server's watch cache needs it unasked.
    split(&format!(
        "--data-dir=etcd --unsafe-no-fsync={} --experimental-watch-progress-notify-interval=250ms
         --listen-client-urls={client} --advertise-client-urls={client}
         --client-cert-auth --trusted-ca-file=etcd-ca.crt --cert-file=etcd.crt --key-file=etcd.key
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
         --peer-client-cert-auth --peer-trusted-ca-file=etcd-ca.crt
         --peer-cert-file=etcd.crt --peer-key-file=etcd.key",
        spec.throwaway
    ))
}

pub(crate) fn api_server(spec: &Spec, ports: Ports) -> Vec<String> {
    let address = match spec.advertise {
        Some(ip) => format!("--bind-address=0.0.0.0 --advertise-address={ip}"),
        // Endpoints may not hold a loopback address.
        None => {
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none"
                .to_owned()
        }
    };
    let Ports { api, etcd, .. } = ports;
    // On etcd 3.4 the watch cache cannot serve streaming lists; clients then list and watch.
    let cache =
        if spec.watch_cache { "--feature-gates=WatchList=false" } else { "--watch-cache=false" };
    let mut flags = split(&format!(
        "{address} --secure-port={api} --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key
         --client-ca-file=ca.crt --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
         --etcd-servers=https://127.0.0.1:{etcd} --etcd-cafile=etcd-ca.crt
         --etcd-certfile=etcd.crt --etcd-keyfile=etcd.key {cache}
         --service-cluster-ip-range={SERVICE_NETWORK} --allow-privileged
         --service-account-key-file=service-accounts.pub
         --service-account-signing-key-file=service-accounts.key
         --kubelet-certificate-authority=ca.crt --kubelet-preferred-address-types=InternalIP
         --kubelet-client-certificate=kubelet-client.crt --kubelet-client-key=kubelet-client.key
         --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names=front-proxy-client
         --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
         --requestheader-extra-headers-prefix=X-Remote-Extra- --enable-aggregator-routing
         --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key"
    ));
    flags.push(format!("--service-account-issuer=https://kubernetes.default.svc.{}", spec.domain));
    flags
}

pub(crate) fn controller_manager() -> Vec<String> {
    split(
        "--kubeconfig=kube-controller-manager.kubeconfig --secure-port=0 --leader-elect=false
         --use-service-account-credentials --service-account-private-key-file=service-accounts.key
         --root-ca-file=ca.crt --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key
         --flex-volume-plugin-dir=flex",
    )
}

pub(crate) fn scheduler() -> Vec<String> {
    split("--kubeconfig=kube-scheduler.kubeconfig --secure-port=0 --leader-elect=false")
}
