libcore_la_SOURCES += \
	sched/assign.c \
	sched/assign.h \
	sched/block.c \
	sched/budget.c \
	sched/budget.h \
	sched/calibration.c \
	sched/calibration.h \
	sched/call.c \
	sched/cgroup.c \
	sched/cgroup.h \
	sched/checkpoint.c \
	sched/channels.c \
	sched/channels.h \
	sched/cluster.c \
	sched/cluster.h \
	sched/constant.c \
	sched/copies.c \
	sched/cost.c \
	sched/cost.h \
	sched/deal.c \
	sched/dispatch.c \
	sched/drivers.h \
	sched/engine.c \
	sched/engine.h \
	sched/epilogue.c \
	sched/exchange.c \
	sched/exchange.h \
	sched/executor.c \
	sched/executor.h \
	sched/fleet.c \
	sched/fleet.h \
	sched/fuse.c \
	sched/helper.c \
	sched/history.c \
	sched/history.h \
	sched/hoist.c \
	sched/interrupt.h \
	sched/job.h \
	sched/launch.c \
	sched/layout.c \
	sched/layout.h \
	sched/loan.c \
	sched/loan.h \
	sched/loop.c \
	sched/loop.h \
	sched/machine.c \
	sched/machine.h \
	sched/network.h \
	sched/outline.c \
	sched/outline.h \
	sched/order.c \
	sched/piece.c \
	sched/place.c \
	sched/plan.c \
	sched/plan.h \
	sched/planner.h \
	sched/ranks.c \
	sched/ranks.h \
	sched/recorder.c \
	sched/recorder.h \
	sched/region.c \
	sched/rows.c \
	sched/rows.h \
	sched/runtime.c \
	sched/runtime.h \
	sched/scratch.c \
	sched/simulation.c \
	sched/simulation.h \
	sched/spill.c \
	sched/spill.h \
	sched/station.c \
	sched/station.h \
	sched/stored.c \
	sched/stored.h \
	sched/sweeper.c \
	sched/sweeper.h \
	sched/tape.c \
	sched/tape.h \
	sched/task.c \
	sched/task.h \
	sched/tensor.c \
	sched/tensor.h \
	sched/tiling.c \
	sched/tiling.h \
	sched/timetable.c \
	sched/timetable.h \
	sched/variant.c \
	sched/view.c \
	sched/view.h \
	sched/weights.c \
	sched/weights.h \
	sched/window.h

if HAVE_MPI
noinst_LTLIBRARIES += libnetwork.la
libcore_la_LIBADD += libnetwork.la
libnetwork_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libnetwork_la_SOURCES = \
	sched/mpi/courier.c \
	sched/mpi/loaded.c \
	sched/mpi/loaded.h \
	sched/mpi/network.c
else
libcore_la_SOURCES += sched/network_none.c
endif

# For traces.
libcore_la_LIBADD += $(JANSSON_LIBS)
