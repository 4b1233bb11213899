/* The limits that a container or a batch job sets through Linux's control groups, version 1 or 2.
 */
#pragma once

/* Each is the lowest of the process's group and of those above it, and INFINITY for no limit. */
typedef struct cgroup_limits {
    double memory; /* bytes */
    double cores;  /* processor time for each unit of real time */
} cgroup_limits;

/* `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup. */
cgroup_limits cgroup_read(const char *membership, const char *mount);
