libcore_la_SOURCES += \
	sched/calibration.c \
	sched/calibration.h \
	sched/cgroup.c \
	sched/cgroup.h \
	sched/engine.c \
	sched/engine.h \
	sched/machine.c \
	sched/machine.h
