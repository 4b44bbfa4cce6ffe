#!/usr/bin/env bash
# Runs a 64 MiB allreduce and broadcast on 4 hosts, each a network namespace whose link is shaped to
# 1 Gbit/s in both directions, and prints their share of the best that such links allow.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

if [[ ${1:-} != --inside ]]; then
    source packaging/need.sh
    need iproute2
    configure build
    compile build tutti
    exec unshare --map-root-user --net --mount "$PWD/bench/shaped.sh" --inside
fi

mount -t tmpfs none /run # keeps the namespaces' names private
ip link add hub type bridge
ip link set hub up
shape=(root tbf rate 1gbit burst 256kb latency 10ms)
for host in 0 1 2 3; do
    ip netns add "host$host"
    ip link add "port$host" type veth peer name eth0 netns "host$host"
    ip link set "port$host" master hub up
    ip -n "host$host" address add "10.9.0.$((host + 1))/24" dev eth0
    ip -n "host$host" link set eth0 up
    ip -n "host$host" link set lo up
    tc qdisc add dev "port$host" "${shape[@]}"
    tc -n "host$host" qdisc add dev eth0 "${shape[@]}"
done

# measure COLLECTIVE VOLUME, where a rank must send or receive VOLUME times the message.
measure() {
    for host in 0 1 2 3; do
        ip netns exec "host$host" build/tutti bench --only "$1" --largest 64 \
            address=10.9.0.1:7000 world_size=4 "rank=$host" &
    done | awk -v volume="$2" '$2 == 67108864 {
        best_us = volume * $2 * 8 / 1000 * 1514 / 1448  # a frame of 1,514 bytes carries 1,448
        printf "%s: %.0f ms, the best is %.0f ms: %.0f%%\n", $1, $3 / 1000, best_us / 1000, 100 * best_us / $3
        found = 1
    } END { exit !found }'
}
measure allreduce 1.5
measure broadcast 1
