/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */

/* One placement's lease, as every fence sees it. Only the daemon writes it. */
#pragma once
#include "kernel.h"

#define FOREVER 0x7fffffffffffffffULL

/* A change to this layout needs a new pin name: see gate/deadline. */
struct lease {
	struct bpf_spin_lock lock;
	__u32 slot;
	__u64 deadline; /* on bpf_ktime_get_boot_ns; 0 is closed */
	__u64 token;
	__s64 began;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct lease);
} lease SEC(".maps");

INLINE struct lease *the_lease(void)
{
	__u32 zero = 0;
	return bpf_map_lookup_elem(&lease, &zero);
}

INLINE __u64 read_deadline(struct lease *l)
{
	bpf_spin_lock(&l->lock);
	__u64 deadline = l->deadline;
	bpf_spin_unlock(&l->lock);
	return deadline;
}

/* A packet that passes takes no lock. An unlocked read can see half of a
 * renewal, so it is never the ground for a drop. */
INLINE int lease_is_live(void)
{
	struct lease *l = the_lease();
	if (!l)
		return 0;
	__u64 now = bpf_ktime_get_boot_ns();
	return now < *(volatile __u64 *)&l->deadline || now < read_deadline(l);
}
