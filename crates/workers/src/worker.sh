#!/usr/bin/env bash
# Connects a new network namespace to its plane's bridge, and runs node.sh in that namespace.
#
# The parent process is in the machine's own network namespace. PEERS holds NETWORK=ADDRESS for each
# other node that the plane could have.
set -euo pipefail

outside() { nsenter --net="/proc/$PPID/ns/net" ip "$@"; }

# The nodes of one plane race to create the bridge, so it may exist already.
outside link add "$BRIDGE" address 02:74:6c:00:00:01 up type bridge 2>/dev/null || outside link show "$BRIDGE" >/dev/null
outside address replace "$GATEWAY/24" dev "$BRIDGE"
outside link delete "$VETH" 2>/dev/null || true
outside link add "$VETH" master "$BRIDGE" up type veth peer name eth0 netns $$
ip link set lo up
ip address add "$NODE_IP/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"
for peer in $PEERS; do ip route add "${peer%=*}" via "${peer#*=}"; done
echo 1 >/proc/sys/net/ipv4/ip_forward
iptables -t nat -A POSTROUTING -s "$PODS" ! -d "$PODS" -j MASQUERADE
# Imitate a firewall: the machine, and so the API server, cannot open a connection to the node.
iptables -A INPUT -s "$GATEWAY" -m conntrack --ctstate NEW -j REJECT
exec bash node.sh
