//! Removes the iptables rules of a node's kubelet, kube-proxy, Flannel and host ports.
//!
//! An installation has made sure that the machine ran no other kubelet, so those chains are this node's.

use towline_runtime::Failure;

use super::system::{run, run_with};

/// Pods bring their own iptables, which may use either of the kernel's two interfaces.
const VARIANTS: [&str; 6] = [
    "iptables",
    "iptables-legacy",
    "iptables-nft",
    "ip6tables",
    "ip6tables-legacy",
    "ip6tables-nft",
];
/// How the portmap plugin marks the rules for the network addon's pods.
const HOST_PORT_COMMENT: &str = r#"dnat name: \"towline\""#;

fn target(rule: &str) -> Option<&str> {
    rule.rsplit_once(" -j ").or(rule.rsplit_once(" -g "))?.1.split(' ').next()
}

/// Turns the output of `iptables-save` into the input of `iptables-restore --noflush` that deletes the
/// node's chains, and the rules that lead to them.
fn deletions(saved: &str) -> String {
    let host_ports: Vec<_> =
        saved.lines().filter(|line| line.contains(HOST_PORT_COMMENT)).filter_map(target).collect();
    let is_own = |chain: &str| {
        chain.starts_with("KUBE-") || chain.starts_with("FLANNEL-") || host_ports.contains(&chain)
    };
    let mut script = String::new();
    for table in saved.split_terminator("\nCOMMIT\n") {
        let Some(header) = table.lines().find(|line| line.starts_with('*')) else { continue };
        let declared = table.lines().filter_map(|line| line.strip_prefix(':')?.split(' ').next());
        let chains: Vec<_> = declared.filter(|chain| is_own(chain)).collect();
        if chains.is_empty() {
            continue;
        }
        let jumps = table.lines().filter_map(|line| line.strip_prefix("-A ")).filter(|rule| {
            !rule.split(' ').next().is_some_and(is_own) && target(rule).is_some_and(is_own)
        });
        script += &format!("{header}\n");
        script.extend(jumps.map(|rule| format!("-D {rule}\n")));
        script.extend(chains.iter().map(|chain| format!("-F {chain}\n")));
        script.extend(chains.iter().map(|chain| format!("-X {chain}\n")));
        script += "COMMIT\n";
    }
    script
}

pub(super) fn remove_rules() -> Result<(), Failure> {
    for variant in VARIANTS {
        // A variant that the machine or its kernel lacks is passed over.
        let script = deletions(&run(format!("{variant}-save"), &[]).unwrap_or_default());
        if !script.is_empty() {
            run_with(format!("{variant}-restore"), &["--noflush", "--wait"], &script)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_rules_are_deleted() {
        let saved = r#"# a comment
*filter
:INPUT DROP [0:0]
-A INPUT -m comment --comment "no KUBE-FIREWALL" -j ACCEPT
COMMIT
*nat
:OUTPUT ACCEPT [0:0]
:CNI-DN-1 - [0:0]
:CNI-DN-2 - [0:0]
:KUBE-SERVICES - [0:0]
-A OUTPUT -m comment --comment "portals" -j KUBE-SERVICES
-A OUTPUT -m comment --comment "dnat name: \"towline\" id: \"a\"" -j CNI-DN-1
-A OUTPUT -m comment --comment "dnat name: \"podman\" id: \"b\"" -j CNI-DN-2
-A KUBE-SERVICES -j KUBE-SERVICES
COMMIT
"#;
        let expected = r#"*nat
-D OUTPUT -m comment --comment "portals" -j KUBE-SERVICES
-D OUTPUT -m comment --comment "dnat name: \"towline\" id: \"a\"" -j CNI-DN-1
-F CNI-DN-1
-F KUBE-SERVICES
-X CNI-DN-1
-X KUBE-SERVICES
COMMIT
"#;
        assert_eq!(deletions(saved), expected);
    }
}
