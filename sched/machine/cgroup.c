#include "sched/machine/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Where a number is: one of a control group's files, and the field of its first line. */
typedef struct group_field {
    const char *file;
    int field;
} group_field;

static const struct hierarchy {
    const char *controller; /* version 2 has one hierarchy, without a name */
    group_field memory, quota, period;
} hierarchies[] = {
    {"", {"memory.max"}, {"cpu.max", 0}, {"cpu.max", 1}},
    {"memory", .memory = {"memory.limit_in_bytes"}},
    {"cpu", .quota = {"cpu.cfs_quota_us"}, .period = {"cpu.cfs_period_us"}},
};

/* Returns NAN, which fmin ignores, if the file is missing or says that there is no limit. */
static double read_number(const char *folder, group_field source)
{
    char text[PATH_MAX];
    if (!source.file || snprintf(text, sizeof text, "%s/%s", folder, source.file) >= PATH_MAX)
        return NAN;
    FILE *file = fopen(text, "re");
    if (!file)
        return NAN;
    long long number = 0;
    char *next = fgets(text, sizeof text, file);
    for (int field = 0; next && field <= source.field; field++)
        number = strtoll(next, &next, 10);
    (void)fclose(file);
    return number > 0 ? (double)number : NAN;
}

/* Lowers `limits` by those of the group and its ancestors. The last one read is the mount itself,
 * which is where a container sees its own group. */
static void read_upward(const struct hierarchy *hierarchy, const char *mount, const char *group,
                        cgroup_limits *limits)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/%s%s", mount, hierarchy->controller, group) >= PATH_MAX)
        return;
    char *path = folder + strlen(folder) - strlen(group);
    for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
        *end = '\0';
        limits->memory = fmin(limits->memory, read_number(folder, hierarchy->memory));
        limits->cores = fmin(limits->cores, read_number(folder, hierarchy->quota) /
                                                read_number(folder, hierarchy->period));
    }
}

cgroup_limits cgroup_read(const char *membership, const char *mount)
{
    cgroup_limits limits = {INFINITY, INFINITY};
    FILE *file = fopen(membership, "re");
    if (!file)
        return limits;
    /* A line reads NUMBER:CONTROLLER,CONTROLLER:GROUP. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        while (group && controllers) {
            const char *controller = strsep(&controllers, ",");
            for (size_t i = 0; i < COUNT_OF(hierarchies); i++)
                if (strcmp(controller, hierarchies[i].controller) == 0)
                    read_upward(&hierarchies[i], mount, group, &limits);
        }
    }
    (void)fclose(file);
    return limits;
}
