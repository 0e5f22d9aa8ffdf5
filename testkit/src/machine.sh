#!/usr/bin/env bash
# Boots systemd as process 1 of a test machine, until standard input closes.
#
# The script starts in the machine's network namespace, in a directory that holds root/ and layers/. The
# machine's /usr and /etc are overlays of this system's, and the rest of its files are its own. It can change
# no kernel setting outside its network namespace.
set -euo pipefail

readonly cgroups=/sys/fs/cgroup
self=$(realpath "$0")

unified() { [[ -f $cgroups/cgroup.controllers ]]; }

# Stage 1: give the machine cgroups of its own, and remove them afterwards.
outer() {
  local name=towline-machine-$$ controllers path parent init
  local -a made=()
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    if unified; then parent=$cgroups; else parent=$cgroups/${controllers:-unified}${path%/}; fi
    [[ -d $parent ]] || continue
    mkdir "$parent/$name"
    made+=("$parent/$name")
    if [[ $controllers == cpuset ]]; then cp "$parent"/cpuset.{cpus,mems} "$parent/$name"; fi
    if [[ -f $parent/cpu.shares ]]; then echo 4096 >"$parent/$name/cpu.shares"; fi
  done </proc/self/cgroup
  trap : INT TERM
  unshare --mount --uts --ipc --pid --kill-child bash "$self" join "${made[@]}" </dev/null &
  init=$!
  cat >/dev/null || true
  kill -KILL $init || true
  wait $init || true
  # The kernel takes a moment to end the machine's processes.
  for _ in {1..300}; do
    if find "${made[@]}" -depth -type d -delete 2>/dev/null; then break; fi
    mapfile -t made < <(find "${made[@]}" -maxdepth 0 2>/dev/null)
    ((${#made[@]})) || break
    sleep 0.1
  done
}

# Stage 2: move into those cgroups, which then become the root of a cgroup namespace.
join() {
  local cgroup
  for cgroup; do echo 0 >"$cgroup/cgroup.procs"; done
  exec unshare --cgroup bash "$self" inner
}

mount_kernel() {
  local controllers setting device
  mount -t proc proc proc
  mount --bind proc/sys proc/sys
  mount --bind proc/sys/net proc/sys/net
  mount -o remount,bind,ro proc/sys
  # The kubelet requires these sysctls. They apply to the whole system, so it is shown copies.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"../layers/${setting//\//.}"
    mount --bind "../layers/${setting//\//.}" "proc/sys/${setting%=*}"
  done
  mount -t sysfs -o ro sysfs sys
  if unified; then
    mount -t cgroup2 cgroup2 ".$cgroups"
  else
    mount -t tmpfs -o mode=755 tmpfs ".$cgroups"
    while IFS=: read -r _ controllers _; do
      [[ $controllers ]] || continue
      mount --mkdir -t cgroup -o "${controllers/#name=/none,name=}" cgroup ".$cgroups/${controllers#name=}"
    done </proc/self/cgroup
  fi
  mount -t tmpfs -o mode=755 tmpfs dev
  for device in null zero full random urandom tty; do cp -a /dev/$device dev; done
  ln -s null dev/kmsg
  mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  mount -t tmpfs -o mode=755 tmpfs run
}

# Stage 3: build the machine's file system, and become its systemd.
inner() {
  local folder
  mount --bind root root
  mkdir -p root/{dev,etc,opt,proc,root,run,sys,tmp,usr,var/lib,var/log,var/tmp}
  for folder in bin sbin lib lib64; do ln -sfn usr/$folder root/$folder; done
  ln -sfn /run root/var/run
  for folder in usr etc; do
    mkdir -p layers/$folder layers/$folder.work
    mount -t overlay -o "lowerdir=/$folder,upperdir=layers/$folder,workdir=layers/$folder.work" overlay root/$folder
  done
  cd root
  mount_kernel
  pivot_root . tmp
  umount --lazy /tmp
  if [[ -f /first-boot.sh ]]; then
    # None of this system's own services may start in the machine.
    rm -rf /etc/systemd/system/* /usr/lib/systemd/system/*.wants /usr/lib/systemd/system-generators /etc/fstab
    bash -e /first-boot.sh
    rm /first-boot.sh
  fi
  mount --make-rshared /
  exec env -i container=towline /usr/lib/systemd/systemd --unit=multi-user.target
}

"${@:-outer}"
