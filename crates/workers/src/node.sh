#!/usr/bin/env bash
# Runs containerd and the programs in programs.sh, until one of them exits or standard input closes.
#
# The script starts in the node's network namespace, in a directory that holds containerd.toml, cni/,
# programs.sh and any images/ and volumes/. It creates mount, UTS, IPC, PID and cgroup namespaces, so that when it
# exits the kernel kills every pod and drops every mount.
set -euo pipefail

readonly cgroups=/sys/fs/cgroup
# On a busy machine the node gets as much CPU as this many threads. With the default of one, its pods starve.
readonly weight=4
self=$(realpath "$0")

unified() { [[ -f $cgroups/cgroup.controllers ]]; }

# Stage 1: give the node cgroups of its own, and remove them afterwards.
outer() {
  local name=towline-node-$$ controllers path parent
  local -a made=()
  if unified; then
    made=("$cgroups/$name")
    mkdir "${made[0]}"
    if [[ -f ${made[0]}/cpu.weight ]]; then echo $((100 * weight)) >"${made[0]}/cpu.weight"; fi
  else
    while IFS=: read -r _ controllers path; do
      controllers=${controllers#name=}
      parent=$cgroups/${controllers:-unified}${path%/}
      [[ -d $parent ]] || continue
      mkdir "$parent/$name"
      made+=("$parent/$name")
      # A new cpuset has no CPU and no memory until it is given some.
      if [[ $controllers == cpuset ]]; then cp "$parent"/cpuset.{cpus,mems} "$parent/$name"; fi
      if [[ -f $parent/cpu.shares ]]; then echo $((1024 * weight)) >"$parent/$name/cpu.shares"; fi
    done </proc/self/cgroup
  fi
  # Ctrl-C also ends the node, but must not skip the removal of the cgroups below.
  trap : INT TERM
  unshare --mount --uts --ipc --pid --kill-child bash "$self" join "${made[@]}" || true
  find "${made[@]}" -depth -type d -delete
}

# Stage 2: move into those cgroups, which then become the root of a cgroup namespace.
join() {
  local cgroup
  for cgroup; do echo 0 >"$cgroup/cgroup.procs"; done
  exec unshare --cgroup bash "$self" inner
}

mount_cgroups() {
  local controllers
  if unified; then
    umount --recursive --lazy $cgroups
    mount -t cgroup2 cgroup2 $cgroups
    # A cgroup that enables controllers for its children may not hold any process itself.
    mkdir $cgroups/init
    echo 0 >$cgroups/init/cgroup.procs
    sed -E 's/(^| )/\1+/g' $cgroups/cgroup.controllers >$cgroups/cgroup.subtree_control
    return
  fi
  umount --recursive --lazy $cgroups
  mount -t tmpfs tmpfs $cgroups
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    mount --mkdir -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$cgroups/${controllers#name=}"
  done </proc/self/cgroup
}

# Stage 3: run as the node's process 1.
inner() {
  local setting image
  mount -t proc proc /proc
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir -p images volumes var/lib var/log
  # Bind these three directories first, because the mounts below may hide their paths.
  mount --mkdir --no-canonicalize --bind . /run/node
  mount --mkdir --bind images/ /run/images
  mount --mkdir --bind volumes/ /run/volumes
  cd /run/node
  mount --bind var/lib /var/lib
  mount --mkdir --bind /run/volumes /var/lib/towline-volumes
  mount --bind var/log /var/log
  mount_cgroups
  # The kubelet requires these sysctls. They apply to the whole machine, so it is shown copies.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  echo node >/proc/sys/kernel/hostname

  containerd --config containerd.toml &
  for image in /run/images/*; do
    [[ ! -f $image ]] || ctr --connect-timeout 60s --namespace k8s.io images import "$image"
  done
  # shellcheck source=/dev/null
  source programs.sh
  cat <&0 >/dev/null &
  wait -n
}

"${@:-outer}"
