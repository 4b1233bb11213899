/* Every flag of every command, in the order of the help. src/cli/main.c says which a command takes.
 * Each has an id, a long name, a letter or 0, the name of its value or NULL, and its help. */
#pragma once

/* clang-format off */
#define FLAG_LIST(X)                                                                               \
    X(OF, "of", 0, "Y", "the value to differentiate")                                              \
    X(WRT, "wrt", 0, "A,B", "inputs or initializers; \\, is a comma within a name")                \
    X(COTANGENT, "cotangent", 0, "NAME", "differentiate sum(Y * NAME); may be a new input")        \
    X(CHECK, "check", 0, NULL, "compare with finite differences at the given inputs")              \
    X(INPUT, "input", 'i', "NAME=FILE", ".npy or .pb; an archive or a sole input needs no NAME=")  \
    X(SHAPE, "shape", 0, "NAME=2x3", "an input's shape, or the length of a named dimension")       \
    X(FOLDER, "output", 'o', "DIR",                                                                \
      "a folder, made if needed; or an .npy, .npz or .safetensors file")                           \
    X(FORMAT, "format", 0, "npy|pb", "of the files in the folder (default: npy)")                  \
    X(EXPECT, "expect", 0, "NAME=FILE", "fail unless an output agrees with this; read as -i is")   \
    X(RTOL, "rtol", 0, "X", "relative tolerance of --expect (default: 1e-3)")                      \
    X(ATOL, "atol", 0, "X", "absolute tolerance of --expect (default: 1e-7)")                      \
    X(TARGET, "target", 0, "FILE",                                                                 \
      "the labels or values to fit, a row for each row of the inputs")                             \
    X(VALIDATION, "validation", 0, "NAME=FILE", "inputs to score after each epoch; read as -i is") \
    X(VALIDATION_TARGET, "validation-target", 0, "FILE", "their target")                           \
    /* From here to FREEZE are a recipe's settings, which src/train/recipe.c parses. */            \
    X(LOSS, "loss", 0, "NAME", "cross-entropy (default), mse, or an output of the model")          \
    X(PREDICTION, "prediction", 0, "NAME",                                                         \
      "the output to compare with the target (default: the first)")                                \
    X(IGNORE_LABEL, "ignore-label", 0, "N", "a label that counts for nothing, such as -100")       \
    X(OPTIMIZER, "optimizer", 0, "NAME", "sgd or adamw (default)")                                 \
    X(LR, "lr", 0, "X", "the learning rate (default: 1e-3)")                                       \
    X(MOMENTUM, "momentum", 0, "X", "SGD's (default: 0)")                                          \
    X(BETA1, "beta1", 0, "X", "AdamW's (default: 0.9)")                                            \
    X(BETA2, "beta2", 0, "X", "AdamW's (default: 0.999)")                                          \
    X(EPSILON, "epsilon", 0, "X", "AdamW's (default: 1e-8)")                                       \
    X(WEIGHT_DECAY, "weight-decay", 0, "X", "(default: 0.01 for AdamW, 0 for SGD)")                \
    X(CLIP, "clip", 0, "X", "the greatest norm of all the gradients together")                     \
    X(SCHEDULE, "schedule", 0, "NAME", "of the rate: constant (default), cosine or linear")        \
    X(WARMUP_STEPS, "warmup", 0, "N", "steps in which the rate rises from 0")                      \
    X(TRAINING_BATCH, "batch", 0, "N", "rows at a time (default: the model's own, or 32)")         \
    X(ACCUMULATE, "accumulate", 0, "N", "batches in a step (default: 1)")                          \
    X(EPOCHS, "epochs", 0, "N", "passes over the data (default: 1)")                               \
    X(STEPS, "steps", 0, "N", "end after this many steps")                                         \
    X(SHUFFLE, "shuffle", 0, "on|off", "the rows, anew in each epoch (default: on)")               \
    X(AS_IS, "as-is", 0, NULL, "train the graph as it stands, whatever its export lost")           \
    X(RESUME_ANYWAY, "resume-anyway", 0, NULL,                                                     \
      "go on from a checkpoint though the data has changed")                                       \
    X(TRAIN, "train", 0, "PATTERN", "change only initializers that match, such as 'head.*'")       \
    X(FREEZE, "freeze", 0, "PATTERN", "leave those that match alone")                              \
    X(CHECKPOINT, "checkpoint", 0, "DIR", "keep checkpoints here, and resume from them")           \
    X(CHECKPOINT_EVERY, "checkpoint-every", 0, "WHEN", "N steps, or a time such as 10m")           \
    X(LOG, "log", 0, "FILE.csv", "write a row for each step")                                      \
    X(WEIGHTS, "weights", 0, "FILE", "also write the new weights alone, as .safetensors or .npz")  \
    X(FILE, "output", 'o', "FILE", "the ONNX file to write")                                       \
    X(BATCH, "batch", 0, "N", "rows of the inputs to take at a time")                              \
    X(CUT, "cut", 0, "NAMES", "the inputs that --batch cuts, with no check of the rows")           \
    X(REPEAT, "repeat", 0, "N", "timed runs (default: 10)")                                        \
    X(WARMUP, "warmup", 0, "N", "runs before those (default: 1)")                                  \
    X(JSON, "json", 0, NULL, "print one JSON object")                                              \
    X(RANKS, "ranks", 0, "N", "simulate the run on N ranks, each with --workers cores")            \
    X(CORE_GFLOPS, "core-gflops", 0, "N", "a core's float32 speed (default: measured here)")       \
    X(CORE_ISA, "core-isa", 0, "LEVEL", "its widest vectors: baseline, avx2 or avx512")            \
    X(CORE_GBYTES, "core-gbytes", 0, "N", "what memory gives a core, in GB/s (default: measured)") \
    X(MEMORY_GBYTES, "memory-gbytes", 0, "N", "and a rank (default: its cores' sum, up to 200)")   \
    X(NETWORK_GBITS, "network-gbits", 0, "N", "each rank's link, in Gbit/s (default: 100)")        \
    X(GPUS, "gpus", 0, "N", "simulate N CUDA GPUs on each rank")                                   \
    X(GPU, "gpu", 0, "NAME", "their kind, by default a100: v100, a100, l40s, h100 or h200")        \
    X(GPU_TFLOPS, "gpu-tflops", 0, "N", "a GPU's peak in float32 (default: its kind's)")           \
    X(GPU_TFLOPS64, "gpu-tflops64", 0, "N", "in float64")                                          \
    X(GPU_TFLOPS16, "gpu-tflops16", 0, "N", "in float16 and bfloat16")                             \
    X(GPU_MEMORY, "gpu-memory", 0, "SIZE", "a GPU's memory, such as 40G")                          \
    X(GPU_GBYTES, "gpu-gbytes", 0, "N", "that memory's speed, in GB/s")                            \
    X(HOST_LINK_GBYTES, "host-link-gbytes", 0, "N", "a GPU's link to the host, each way")          \
    X(PEER_LINK_GBYTES, "peer-link-gbytes", 0, "N", "and to the other GPUs; 0 for none")           \
    X(DOT, "dot", 0, NULL, "print the graph for Graphviz")                                         \
    X(PRIMITIVES, "primitives", 0, NULL, "print the primitives before and after rewriting")        \
    X(MARKDOWN, "markdown", 0, NULL, "print Markdown tables")                                      \
    X(BFLOAT16_BITS, "bfloat16-bits", 0, NULL, "take a uint16 file as bfloat16's bits")            \
    X(DATA_FOLDER, "data-folder", 0, "DIR", "let the model's data be links into this")             \
    X(OVERWRITE, "overwrite", 0, NULL, "allow writing over a file that is read")                   \
    X(PLUGIN, "plugin", 0, "FILE.so", "load ops of your own; may be repeated")                     \
    X(TRACE, "trace", 0, "FILE.json", "write the tasks' timeline, for Perfetto")                   \
    X(PROFILE, "profile", 0, NULL, "print time by op and by worker, on stderr")                    \
    /* From here to SEED are a session's options, which src/session/options.c parses. */           \
    X(WORKERS, "workers", 0, "N", "CPU workers (default: the cores allowed)")                      \
    X(DEVICES, "devices", 0, "KINDS", "some of cpu,opencl,cuda (default: CPU and GPUs)")           \
    X(PREFER, "prefer", 0, "KIND", "give this kind every task that it can run")                    \
    X(TF32, "tf32", 0, NULL, "let GPUs round float32 factors to TF32")                             \
    X(BACKEND, "backend", 0, "NAME", "highest kernels: reference, simd, blas or onednn")           \
    X(ISA, "isa", 0, "NAME", "highest vector level: baseline, avx2 or avx512")                     \
    X(COMPILE, "compile", 0, "WHEN", "compile fused loops: auto (the hot ones), on or off") \
    X(TILE, "tile", 0, "N", "longest tile along an axis that is split")                            \
    X(RANDOM_GRIDS, "random-grids", 0, "SEED", "cut tensors at random, to test the tiling")        \
    X(MEMORY_LIMIT, "memory-limit", 0, "SIZE", "memory for tensors, such as 512M or 1.5G")         \
    X(SPILL, "spill", 0, "DIR", "a folder on a fast disk, for what passes that limit")             \
    X(REWRITES, "rewrites", 0, "on|off", "simplify, fuse and fold (default: on)")                  \
    X(FAST_MATH, "fast-math", 0, NULL, "allow rewrites that can change results")                   \
    X(STOP_ON_NAN, "stop-on-nan", 0, NULL, "fail, naming the first node that makes a NaN")         \
    X(REPRODUCIBLE, "reproducible", 0, NULL, "the same bits on any workers and ranks")             \
    X(SEED, "seed", 0, "N", "of random ops (default: a new one), and of training's order")         \
    X(HELP, "help", 'h', NULL, "print this help")
/* clang-format on */

#define FLAG_ID(id, name, letter, value, help) FLAG_##id,
typedef enum flag_id { FLAG_LIST(FLAG_ID) FLAG_COUNT } flag_id;

/* A bit for each flag_id. FLAG(B) - FLAG(A) holds the flags from A to the one before B. */
typedef unsigned __int128 flag_set;

#define FLAG(name) ((flag_set)1 << FLAG_##name)
#define SESSION_FLAGS (FLAG(HELP) - FLAG(WORKERS))
#define COMMON_FLAGS (FLAG(PLUGIN) | FLAG(HELP))
#define TRAINING_FLAGS (2 * FLAG(WEIGHTS) - FLAG(TARGET))
#define RUNNING_FLAGS (SESSION_FLAGS | FLAG(TRACE) | FLAG(PROFILE) | FLAG(OVERWRITE))
#define CLUSTER_FLAGS (FLAG(DOT) - FLAG(RANKS))
#define BATCH_FLAGS (FLAG(BATCH) | FLAG(CUT))
#define READING_FLAGS (FLAG(INPUT) | FLAG(BFLOAT16_BITS) | FLAG(DATA_FOLDER))
