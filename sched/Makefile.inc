libcore_la_SOURCES += \
	sched/control/block.c \
	sched/control/loop.c \
	sched/control/loop_checkpoint.c \
	sched/control/loop_sample.c \
	sched/control/loop_unroll.c \
	sched/control/region.c \
	sched/control/scan_stack.c \
	sched/control/sequence.c \
	sched/engine/bus.c \
	sched/engine/cuda_threads.c \
	sched/engine/engine.c \
	sched/engine/history.c \
	sched/engine/host_handles.c \
	sched/engine/numa.c \
	sched/engine/parallel.c \
	sched/engine/perfmodel.c \
	sched/engine/worker_state.c \
	sched/exec/codelet.c \
	sched/exec/exchange.c \
	sched/exec/executor.c \
	sched/exec/parts.c \
	sched/exec/port_tiles.c \
	sched/exec/recorder.c \
	sched/exec/residence.c \
	sched/exec/task.c \
	sched/exec/task_device.c \
	sched/exec/update.c \
	sched/grid/box.c \
	sched/grid/grid.c \
	sched/grid/routes.c \
	sched/groups/columns.c \
	sched/groups/division.c \
	sched/groups/groups.c \
	sched/groups/order.c \
	sched/groups/scratch.c \
	sched/groups/uneven.c \
	sched/groups/waves.c \
	sched/interp/admission.c \
	sched/interp/builtins.c \
	sched/interp/call.c \
	sched/interp/call_record.c \
	sched/interp/interpreter.c \
	sched/interp/phases.c \
	sched/interp/predicted_run.c \
	sched/interp/sparse_call.c \
	sched/interp/sparse_compress.c \
	sched/interp/sparse_values.c \
	sched/interp/stage_cache.c \
	sched/interp/tape.c \
	sched/layout/epilogue.c \
	sched/layout/footprint.c \
	sched/layout/fuse.c \
	sched/layout/fused_step.c \
	sched/layout/halves.c \
	sched/layout/index_map.c \
	sched/layout/layout.c \
	sched/layout/narrow.c \
	sched/layout/overlap.c \
	sched/layout/patches.c \
	sched/layout/rules.c \
	sched/layout/view.c \
	sched/layout/weight_slice.c \
	sched/machine/affinity.c \
	sched/machine/cgroup.c \
	sched/machine/cost.c \
	sched/machine/devices.c \
	sched/machine/gpu_shares.c \
	sched/machine/machine.c \
	sched/machine/options.c \
	sched/machine/profile.c \
	sched/machine/topology.c \
	sched/memory/host_copy.c \
	sched/memory/resident.c \
	sched/memory/rss_watch.c \
	sched/memory/spill.c \
	sched/memory/store.c \
	sched/memory/tensor.c \
	sched/memory/tile.c \
	sched/memory/tile_set.c \
	sched/memory/weights.c \
	sched/mpi/ranks.c \
	sched/plan/axes.c \
	sched/plan/fit.c \
	sched/plan/fold.c \
	sched/plan/map_devices.c \
	sched/plan/map_ranks.c \
	sched/plan/overwrite.c \
	sched/plan/plan.c \
	sched/plan/planner.c \
	sched/plan/ports.c \
	sched/plan/prepare.c \
	sched/plan/run_calls.c \
	sched/plan/tiler.c \
	sched/prices/gpu_times.c \
	sched/prices/kernel_times.c \
	sched/prices/prices.c \
	sched/predict/delivery.c \
	sched/predict/described_gpus.c \
	sched/predict/heap.c \
	sched/predict/hops.c \
	sched/predict/lifetimes.c \
	sched/predict/losses.c \
	sched/predict/prediction.c \
	sched/predict/rank_weights.c \
	sched/predict/residency.c \
	sched/predict/simulated_group.c \
	sched/predict/simulated_parts.c \
	sched/predict/simulated_tensor.c \
	sched/predict/simulator.c \
	sched/predict/timeline.c

if HAVE_MPI
noinst_LTLIBRARIES += libnetwork.la
libcore_la_LIBADD += libnetwork.la
libnetwork_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libnetwork_la_SOURCES = \
	sched/mpi/network.c \
	sched/mpi/symbols.c \
	sched/mpi/transfers.c
else
libcore_la_SOURCES += sched/mpi/network_none.c
endif

# For traces.
libcore_la_LIBADD += $(JANSSON_LIBS)
