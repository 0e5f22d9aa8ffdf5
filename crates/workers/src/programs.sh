# shellcheck shell=bash
# Starts the kubelet and the worker of a local worker's node. node.sh reads this file.

# The kubelet starts again only if the worker has asked for that. Any other exit ends the node.
run_kubelet() {
  local -a flags
  read -ra flags <<<"$KUBELET_FLAGS"
  while true; do
    kubelet "${flags[@]}" &
    echo $! >/run/kubelet.pid
    wait $! || true
    rm /run/kubelet.restart 2>/dev/null || return 1
  done
}

run_kubelet &
"$TOWLINE" worker --data-dir . \
  --restart-kubelet "touch /run/kubelet.restart && kill \"\$(cat /run/kubelet.pid)\"" &
