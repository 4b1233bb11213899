/* The limits that Linux's control groups, version 1 or 2, set for this process. */
#pragma once

/* Each limit is the lowest among the process's group and its ancestors, or INFINITY if none. */
typedef struct cgroup_limits {
    double memory; /* bytes */
    double cores;  /* processor time for each unit of real time */
} cgroup_limits;

/* `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup. */
cgroup_limits cgroup_read(const char *membership, const char *mount);
