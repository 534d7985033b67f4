// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only

//go:build ignore

/* The cgroup gate: a placement's packets pass only before its deadline. */
#include "lease.h"

enum counter { STARTS, DROPPED_IN, DROPPED_OUT, COUNTERS };

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, COUNTERS);
	__type(key, __u32);
	__type(value, __u64);
} counters SEC(".maps");

/* For each socket, the value of STARTS at its first packet. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, __u64);
} born SEC(".maps");

INLINE __u64 *counter(__u32 which)
{
	return bpf_map_lookup_elem(&counters, &which);
}

/* The kernel keeps a killed copy's TCP sockets for minutes and retransmits
 * what they had queued. A later lease must not let those writes out. */
INLINE int from_earlier_copy(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	__u64 *starts = counter(STARTS);
	if (!starts || !sk)
		return 0;
	__u64 current = *starts;
	/* The helper itself gives nothing for what is not a full socket. */
	__u64 *first = bpf_sk_storage_get(&born, sk, &current, BPF_SK_STORAGE_GET_F_CREATE);
	return first && *first != current;
}

INLINE int drop(enum counter which)
{
	__u64 *n = counter(which);
	if (n)
		__sync_fetch_and_add(n, 1);
	return 0;
}

SEC("cgroup_skb/ingress")
int gate_ingress(struct __sk_buff *skb)
{
	return lease_is_live() ? 1 : drop(DROPPED_IN);
}

SEC("cgroup_skb/egress")
int gate_egress(struct __sk_buff *skb)
{
	return !from_earlier_copy(skb) && lease_is_live() ? 1 : drop(DROPPED_OUT);
}
