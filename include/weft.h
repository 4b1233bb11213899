/* weft: runs and differentiates tensor graphs as StarPU task DAGs.
 *
 * Load or build a model, create a session for it, and run the session as often as you like.
 * A function that can fail returns a weft_error pointer: NULL on success, otherwise an error that
 * the caller frees. The library never exits, aborts or prints.
 *
 * A program built with this header runs with any later library of the same soname. No struct
 * changes its size: one that can grow ends in `reserved`, from which new fields are taken, and in
 * which zero means what it did before. Enums gain values, but none changes its number. */
#ifndef WEFT_H
#define WEFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#include <initializer_list>
extern "C" {
#endif

#pragma GCC visibility push(default)

const char *weft_version(void);

/* Errors */

typedef struct weft_error weft_error;

typedef enum weft_code {
    WEFT_OK,
    WEFT_INVALID,     /* a model, a file or an argument is wrong */
    WEFT_UNSUPPORTED, /* valid, but beyond what weft implements or past one of its limits */
    WEFT_IO,          /* the system refused to read or write a file */
    WEFT_MEMORY,      /* the job does not fit in memory */
    WEFT_NUMERIC,     /* a run met a bad value, such as an index out of range */
    WEFT_SYSTEM,      /* a library underneath failed */
    WEFT_CANCELLED    /* the caller cancelled the run */
} weft_code;

weft_code weft_error_code(const weft_error *error);
const char *weft_error_text(const weft_error *error); /* lives as long as the error */
void weft_error_free(weft_error *error);
/* Makes an error for an op of your own to return. The text is formatted as by printf. */
weft_error *weft_error_create(weft_code code, const char *format, ...)
    __attribute__((__format__(__printf__, 2, 3)));

/* A callback that receives a line of text for the user. The text is valid only during the call. */
typedef void weft_report(const char *text, void *context);

/* Tensors */

/* The numbers are ONNX's. A bool is one byte, 0 or 1. An element of fewer than 8 bits also takes a
 * byte, and is packed only in files; int4 and int2 are held as int8 is. A string is a `const char
 * *` to UTF-8 text, where NULL reads as "". */
typedef enum weft_dtype {
    WEFT_UNDEFINED = 0,
    WEFT_FLOAT32 = 1,
    WEFT_UINT8 = 2,
    WEFT_INT8 = 3,
    WEFT_UINT16 = 4,
    WEFT_INT16 = 5,
    WEFT_INT32 = 6,
    WEFT_INT64 = 7,
    WEFT_STRING = 8,
    WEFT_BOOL = 9,
    WEFT_FLOAT16 = 10,
    WEFT_FLOAT64 = 11,
    WEFT_UINT32 = 12,
    WEFT_UINT64 = 13,
    WEFT_BFLOAT16 = 16,
    WEFT_FLOAT8E4M3FN = 17,
    WEFT_FLOAT8E4M3FNUZ = 18,
    WEFT_FLOAT8E5M2 = 19,
    WEFT_FLOAT8E5M2FNUZ = 20,
    WEFT_UINT4 = 21,
    WEFT_INT4 = 22,
    WEFT_FLOAT4E2M1 = 23,
    WEFT_FLOAT8E8M0 = 24,
    WEFT_UINT2 = 25,
    WEFT_INT2 = 26,
    WEFT_FLOAT6E2M3 = 27,
    WEFT_FLOAT6E3M2 = 28,
    /* These four are weft's, for the inputs and outputs that are not plain tensors. An optional
     * value that is present is just that value. */
    WEFT_SEQUENCE = 64, /* a vector whose elements are weft_tensor */
    WEFT_NONE = 65,     /* an optional value that is empty; it has no data */
    WEFT_RESIDENT = 66, /* a tensor that may be on devices; opaque: see weft_tensor_fetch */
    WEFT_SPARSE = 67    /* a matrix whose data is a weft_sparse */
} weft_dtype;

const char *weft_dtype_name(weft_dtype dtype);
size_t weft_dtype_size(weft_dtype dtype); /* 0 for what is not a tensor, or unknown to weft */
/* The type in which weft computes with this one: float32 for a narrower real, int8 or uint8 for a
 * narrower integer, and otherwise the type itself. The conversion is exact. */
weft_dtype weft_dtype_wide(weft_dtype dtype);

typedef enum weft_kind {
    WEFT_KIND_OTHER, /* not a number */
    WEFT_KIND_REAL,
    WEFT_KIND_INTEGER,
    WEFT_KIND_BOOL
} weft_kind;

weft_kind weft_dtype_kind(weft_dtype dtype);

#define WEFT_MAX_RANK 12

typedef struct weft_shape {
    int rank;
    int64_t dims[WEFT_MAX_RANK];
} weft_shape;

/* Dense and row-major. `data` is aligned for its element type. */
typedef struct weft_tensor {
    weft_dtype dtype;
    weft_shape shape;
    void *data;
} weft_tensor;

typedef struct weft_binding {
    const char *name;
    weft_tensor tensor;
} weft_binding;

int64_t weft_tensor_count(const weft_tensor *tensor);
/* One element of any type, by its row-major index, which is not checked. A value stored as an
 * integer is cut toward zero and held to the type's range. */
double weft_tensor_get(const weft_tensor *tensor, int64_t index);
void weft_tensor_set(weft_tensor *tensor, int64_t index, double value);
/* Allocates `data`, uninitialised, for the type and shape that the tensor already has. */
weft_error *weft_tensor_allocate(weft_tensor *tensor);
/* Frees data that weft allocated, with its strings or items, and sets `data` to NULL. */
void weft_tensor_free(weft_tensor *tensor);
/* Allocates a copy in another type of the same kind. A value beyond its range is an error. */
weft_error *weft_tensor_convert(const weft_tensor *from, weft_dtype dtype, weft_tensor *to);

typedef enum weft_sparse_format {
    WEFT_CSR = 0, /* `rows` has the first entry of each row, and then the number of entries */
    WEFT_CSC = 1, /* `columns` has the same for each column */
    WEFT_COO = 2
} weft_sparse_format;

/* The data of a tensor of type WEFT_SPARSE, whose shape is the matrix's. It can be fed for any
 * input that may be a matrix of the values' type. The three tensors are vectors, with one element
 * for each entry except as the format says. Indices are int32 or int64. Entries may come in any
 * order, and those at one place are summed.
 *
 * What weft makes is CSR, with each row's columns ascending, and is freed by weft_tensor_free. A
 * matrix in that form is fed without a copy. A run gives one for the gradient in a sparse matrix,
 * unless the output has dense memory to be written in place. weft_tensor_load and weft_tensor_save
 * read and write SciPy's .npz files, and weft_tensor_convert converts the values. */
typedef struct weft_sparse {
    weft_sparse_format format;
    weft_tensor values, rows, columns;
    uint64_t reserved[4];
} weft_sparse;

/* Allocates the dense form of a tensor of type WEFT_SPARSE. */
weft_error *weft_tensor_densify(const weft_tensor *sparse, weft_tensor *dense);
/* Whether a file is a sparse matrix as SciPy saves it, rather than an archive. */
bool weft_is_sparse_file(const char *path);

/* A run's output whose type is set to WEFT_RESIDENT stays where it was computed. It can be the
 * input of any number of runs, of any sessions, until weft_tensor_free. This copies one into host
 * memory: `to` is allocated if its data is NULL, and must otherwise have the type and the shape. */
weft_error *weft_tensor_fetch(const weft_tensor *resident, weft_tensor *to);
/* Makes a resident that stands for your own memory on a CUDA device, as an input or as an output to
 * be written in place. Your work on it must be complete when a run starts, and weft's is when the
 * run ends. weft_tensor_free leaves the memory alone. */
weft_error *weft_tensor_on_cuda(const weft_tensor *on_device, weft_tensor *resident);

/* Models */

typedef struct weft_model weft_model;

weft_error *weft_model_load(const char *path, weft_model **model);
/* As weft_model_load, but the model's external data may also be symbolic links into these folders,
 * a list ended by NULL. */
weft_error *weft_model_load_with(const char *path, const char *const *data_folders,
                                 weft_model **model);
/* Loads an ONNX file's contents, which are copied. It can have no external data. */
weft_error *weft_model_load_bytes(const void *bytes, size_t size, weft_model **model);
/* Writes an ONNX file, whole or not at all. */
weft_error *weft_model_save(const weft_model *model, const char *path);
void weft_model_free(weft_model *model);
/* The real paths of the model's external data files, by index from 0; NULL past the last. */
const char *weft_model_data_file_at(const weft_model *model, size_t index);
/* A model keeps the weights that it loaded even if its files are written over. If it could not keep
 * them, this fails, and so does every call that uses the weights. */
weft_error *weft_model_check_files(const weft_model *model);

/* An input or an output, as the model declares it. The strings belong to the model. */
typedef struct weft_port {
    const char *name;
    weft_dtype dtype;                   /* WEFT_UNDEFINED when not declared */
    weft_shape shape;                   /* rank -1 when not declared; a free dimension is -1 */
    const char *symbols[WEFT_MAX_RANK]; /* the names of free dimensions, or NULL */
    bool has_default;                   /* an input that need not be fed */
    bool is_sequence;                   /* the type and the shape are its items' */
    bool is_optional;                   /* may be WEFT_NONE, as it is when not fed */
    bool is_sparse;                     /* declared as ONNX's sparse tensor type */
    uint64_t reserved[8];
} weft_port;

size_t weft_model_input_count(const weft_model *model);
size_t weft_model_output_count(const weft_model *model);
const weft_port *weft_model_input(const weft_model *model, size_t index);
const weft_port *weft_model_output(const weft_model *model, size_t index);

/* Files of tensors. Every file is written whole or not at all. */

/* Reads a .npy file, or an ONNX TensorProto if the path ends in .pb. It may be a pipe. */
weft_error *weft_tensor_load(const char *path, weft_tensor *tensor);
/* As weft_tensor_load, for a model's input or output. Only the port can tell that a .pb file holds
 * a SequenceProto or an OptionalProto. `port` may be NULL. */
weft_error *weft_tensor_load_for(const char *path, const weft_port *port, weft_tensor *tensor);
/* The path chooses the format, as above. A type that .npy lacks is written as weft_dtype_wide. */
weft_error *weft_tensor_save(const char *path, const weft_tensor *tensor);
/* Writes each tensor to the file whose path is its name. All of them appear, or none. */
weft_error *weft_tensors_save(const weft_binding *files, size_t count);
/* As weft_tensors_save, with a port or NULL for each file, as for weft_tensor_load_for. */
weft_error *weft_tensors_save_for(const weft_binding *files, const weft_port *const *ports,
                                  size_t count);

/* An archive holds tensors by name: its path ends in .npz or .safetensors. */
bool weft_is_archive(const char *path);
weft_error *weft_archive_load(const char *path, weft_binding **tensors, size_t *count);
/* Reads only the tensors that are wanted. The others are listed too, as WEFT_UNDEFINED. */
weft_error *weft_archive_select(const char *path, bool (*wanted)(const char *name, void *context),
                                void *context, weft_binding **tensors, size_t *count);
weft_error *weft_archive_save(const char *path, const weft_binding *tensors, size_t count);
/* Frees what weft_archive_load gave: the list, its names, and the data still in it. */
void weft_archive_free(weft_binding *tensors, size_t count);

/* Tensors that stay in their files, and so may be larger than memory. */

/* As weft_tensor_load_for, but the elements of a .npy file are mapped, read-only, and come from the
 * disk as they are used. What cannot be used as it lies is loaded: a pipe, a .pb file, strings,
 * Fortran order, the other byte order. */
weft_error *weft_tensor_map(const char *path, const weft_port *port, weft_tensor *tensor);
/* Fails if the file of a mapped tensor, or of a view of one, has been written since it was mapped.
 * Runs and conversions call it. Call it after reading the elements yourself. */
weft_error *weft_tensor_check_file(const weft_tensor *tensor);
/* A view of a range of the first axis, which is not checked. It is not to be freed. */
weft_tensor weft_tensor_rows(const weft_tensor *tensor, int64_t first, int64_t count);
/* Takes a mapped tensor, or a view of one, out of the resident memory until it is next used. Does
 * nothing to any other. */
void weft_tensor_evict(const weft_tensor *tensor);

/* A .npy file that is written in place, by one process or several. Others see it while it is
 * incomplete, so give it its final name afterwards. */
typedef struct weft_file weft_file;

/* Makes a file of zeros that does not exist yet, and reserves its space on the disk. */
weft_error *weft_file_create(const char *path, weft_dtype dtype, const weft_shape *shape,
                             weft_file **file);
weft_error *weft_file_open(const char *path, weft_file **file);
/* Maps the whole tensor, to read or write, for instance as a run's output. The file owns it. */
weft_error *weft_file_map(weft_file *file, weft_tensor *tensor);
/* Writes `part` from the row-major element `first` on. Processes on several machines must write
 * this way, since a mapping writes whole pages, over their neighbours' elements. */
weft_error *weft_file_write(weft_file *file, int64_t first, const weft_tensor *part);
/* Waits until all that was written is on the disk. */
weft_error *weft_file_sync(weft_file *file);
void weft_file_close(weft_file *file);
/* Makes a hidden folder within `folder`, for files that are not complete yet, and writes its path.
 * Only this user can enter it. If the process dies, the next to write in `folder` removes it. */
weft_error *weft_draft_folder(const char *folder, char *path, size_t size);
/* Moves each draft to its path: all of them, or none. As with every file that weft writes, one that
 * is replaced keeps its permissions, and a symbolic link is followed. */
weft_error *weft_files_move(const char *const *drafts, const char *const *paths, size_t count);

/* Building a model. Nodes are ONNX's, and values are joined by name. Every argument is copied.
 * These calls do not fail one by one: the model keeps the first error, and whatever uses the
 * model next returns it. */

typedef struct weft_graph weft_graph;
typedef struct weft_node weft_node;

/* A list of names, ended by NULL. An empty name skips an optional input or output. In C++ the list
 * lasts only for the call that it is given to. */
#ifdef __cplusplus
#define WEFT_NAMES(...) (std::initializer_list<const char *>{__VA_ARGS__, nullptr}.begin())
#else
#define WEFT_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#endif

weft_error *weft_model_create(int opset, weft_model **model);
weft_graph *weft_model_graph(weft_model *model);

/* `shape` reads like "batch,3,224,224"; "" is a scalar, and NULL allows any shape. */
void weft_graph_input(weft_graph *graph, const char *name, weft_dtype dtype, const char *shape);
void weft_graph_output(weft_graph *graph, const char *name, weft_dtype dtype, const char *shape);
void weft_graph_constant(weft_graph *graph, const char *name, const weft_tensor *tensor);
/* `op` is an ONNX op such as "MatMul", with its domain in front if it has one: "ai.weft.Log1p". */
weft_node *weft_graph_node(weft_graph *graph, const char *op, const char *const *inputs,
                           const char *const *outputs);

void weft_node_set_name(weft_node *node, const char *name);
void weft_node_set_int(weft_node *node, const char *name, int64_t value);
void weft_node_set_ints(weft_node *node, const char *name, const int64_t *values, size_t count);
void weft_node_set_float(weft_node *node, const char *name, float value);
void weft_node_set_floats(weft_node *node, const char *name, const float *values, size_t count);
void weft_node_set_string(weft_node *node, const char *name, const char *value);
void weft_node_set_strings(weft_node *node, const char *name, const char *const *values);
void weft_node_set_tensor(weft_node *node, const char *name, const weft_tensor *value);
/* Gives the node an empty body, which can read the values of the graphs around it. */
weft_graph *weft_node_set_graph(weft_node *node, const char *name);

/* Helpers that add the standard nodes for one NumPy call, in opset 16 or later. `y` names the
 * result, and the values on the way to it are y/1, y/2 and so on. */

/* numpy.dot, for tensors that have at least one axis. */
void weft_dot(weft_graph *graph, const char *a, const char *b, const char *y);
/* y[i] is the product of a[i] and b[i], over the last axis of one and the first of the other. */
void weft_batched_dot(weft_graph *graph, const char *a, const char *b, const char *y);
/* `dtype` is that of a and b. */
void weft_floor_divide(weft_graph *graph, const char *a, const char *b, weft_dtype dtype,
                       const char *y);
void weft_not_equal(weft_graph *graph, const char *a, const char *b, const char *y);
/* Rounds to the nearest whole number, and halves away from zero. */
void weft_round_away(weft_graph *graph, const char *x, const char *y);
void weft_repeat(weft_graph *graph, const char *x, int64_t repeats, int axis, const char *y);
void weft_arange(weft_graph *graph, double start, double stop, double step, weft_dtype dtype,
                 const char *y);
/* A positive offset is above the main diagonal. weft_diagonal reads the last two axes. */
void weft_eye(weft_graph *graph, int64_t rows, int64_t columns, int64_t offset, weft_dtype dtype,
              const char *y);
void weft_diagonal(weft_graph *graph, const char *x, int64_t offset, const char *y);

/* start:stop:step along one axis. INT64_MAX and INT64_MIN lie past its ends; a step of 0 is 1. */
typedef struct weft_range {
    int64_t start, stop, step;
} weft_range;

/* These read a part of x: by ranges on its first `count` axes, or by indices along one axis. Or
 * they copy x, with `values` broadcast and put in that part or added to it. */
void weft_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                const char *y);
void weft_set_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                    const char *values, const char *y);
void weft_add_slice(weft_graph *graph, const char *x, const weft_range *ranges, int count,
                    const char *values, const char *y);
void weft_take(weft_graph *graph, const char *x, const char *indices, int axis, const char *y);
void weft_put(weft_graph *graph, const char *x, const char *indices, int axis, const char *values,
              const char *y);
void weft_add_at(weft_graph *graph, const char *x, const char *indices, int axis,
                 const char *values, const char *y);

/* Makes the model compute gradients: its outputs become `of`, then NAME_grad for each input or
 * initializer in `wrt` (with another _grad where that name is taken). With `cotangent` NULL the
 * gradient is that of the sum of `of`. Otherwise it is that of the sum of `of` * `cotangent`, a
 * value of the model or else a new input. On failure the model is unchanged. */
weft_error *weft_grad(weft_model *model, const char *of, const char *const *wrt,
                      const char *cotangent);

/* Makes the model take, compute and give float64 wherever it had float32, as a reference for its
 * own rounding. This is for running: a saved copy may still describe inner values as float32. After
 * an error the model is fit only to be freed. */
weft_error *weft_model_widen(weft_model *model);

/* Writes the same function in standard ONNX ops alone, for fixed shapes. `inputs` has those whose
 * type or shape the model leaves open, with NULL data. One with data becomes that constant. */
weft_error *weft_model_export(const weft_model *model, const weft_binding *inputs,
                              size_t input_count, const char *path);

/* Sessions */

/* Options are set by the names and in the words of the command's flags: ("workers", "4"). A
 * switch is "on" or "off". After an error the options are unchanged. */
typedef struct weft_options weft_options;

weft_error *weft_options_create(weft_options **options);
weft_error *weft_options_set(weft_options *options, const char *name, const char *value);
void weft_options_free(weft_options *options);

/* A session holds a model's plans and packed weights. The model must outlive it, unchanged.
 * `options` may be NULL. Any thread may use it, and runs overlap up to the option
 * "concurrent-runs". Freeing it cancels the runs that were started, and waits for them. */
typedef struct weft_session weft_session;

weft_error *weft_session_create(const weft_model *model, const weft_options *options,
                                weft_session **session);
void weft_session_free(weft_session *session);

/* Plans for these inputs and packs the weights, so that the first run need not. Planning stops
 * where it needs a computed value. An input's data may be NULL unless a shape depends on it. */
weft_error *weft_session_prepare(weft_session *session, const weft_binding *inputs,
                                 size_t input_count);

/* Runs the model on the caller's buffers, and returns the outputs that are named in `outputs`.
 * An output whose data is NULL is allocated, for the caller to free with weft_tensor_free. Any
 * other is written in place: it must have the result's type and shape, and overlap no input.
 * Strings and sequences can only be allocated. With the option "output-folder" or "spill", a large
 * output is allocated as a file there; saving it as .npy on that disk only gives the file its name,
 * and leaves the tensor read-only. With the option "batch", the inputs go through the model so many
 * rows at a time, as in a batch job, and a scalar output gives an element for each batch.
 * After an error nothing is allocated, and the session stays usable. */
weft_error *weft_session_run(weft_session *session, const weft_binding *inputs, size_t input_count,
                             weft_binding *outputs, size_t output_count);
/* As weft_session_run, but about every 50 ms the calling thread calls `should_stop`, and cancels
 * the run once that returns true. `should_stop` must not use the session. A shorter run never calls
 * it. */
weft_error *weft_session_run_until(weft_session *session, const weft_binding *inputs,
                                   size_t input_count, weft_binding *outputs, size_t output_count,
                                   bool (*should_stop)(void *context), void *context);

/* Asynchronous runs */

typedef struct weft_run weft_run;

/* Zero what you do not use. What it points to must last until the run is done. */
typedef struct weft_request {
    const weft_binding *inputs; /* these four as for weft_session_run */
    size_t input_count;
    weft_binding *outputs;
    size_t output_count;
    /* For a program that runs StarPU: a starpu_data_handle_t, or NULL, for each binding. It stands
     * for the binding's data, and the run takes its turn among the tasks that use it. */
    void *const *input_handles, *const *output_handles;
    /* Is called once, just before the run is done: on a thread of weft's, or on the one that
     * cancels it. It must not wait for a run, nor free `error`. */
    void (*on_end)(const weft_error *error, void *context);
    void *context;
    uint64_t reserved[8];
} weft_request;

/* Returns at once. Runs begin in the order of these calls, as far as their handles allow. */
weft_error *weft_session_start(weft_session *session, const weft_request *request, weft_run **run);
/* Waits up to so many seconds for the run, and returns whether it is done. */
bool weft_run_wait(weft_run *run, double seconds);
/* Ends the run soon with WEFT_CANCELLED, unless it ends otherwise first. Does not wait. */
void weft_run_cancel(weft_run *run);
/* Waits for the run, frees it, and returns what weft_session_run would have. */
weft_error *weft_run_finish(weft_run *run);
/* Cancels all of the session's runs so far, those in weft_session_run too. */
void weft_session_cancel(weft_session *session);

/* What a session has done so far: "plans", "tasks", "steps", "bytes_moved", "bytes_sent",
 * "bytes_touched", "peak_tensor_bytes", "weight_bytes", "peak_spilled_bytes", "peak_tape_bytes" or
 * "recomputed_iterations". -1 for any other name. */
int64_t weft_session_counter(weft_session *session, const char *name);

/* The workers stop with the last session that uses them. A program that makes many sessions in
 * turn can keep them from a successful hold to its release. `options` may be NULL.
 * The first session or hold decides which workers there are, and later sessions use those of them
 * that their own options allow. */
weft_error *weft_workers_hold(const weft_options *options);
void weft_workers_release(void);
/* NULL if sessions with these options can use every core, or if the user has chosen the number of
 * workers. Otherwise an error that gives the cause and the cure, for the program to show: such
 * sessions still run. `options` may be NULL. On several ranks, each answers for itself. */
weft_error *weft_workers_check(const weft_options *options);

/* Ranks: processes that run each graph together, through MPI.
 *
 * Every rank makes the same calls in the same order, on sessions of the same model and options,
 * with equal inputs. Each computes its part, and all get the outputs, or the same error. A process
 * on its own has NULL for its ranks, which every function here accepts. */

typedef struct weft_ranks weft_ranks;

/* Under mpirun or srun, gives all the job's ranks, and starts MPI unless the program has. Elsewhere
 * it gives NULL, and loads nothing. */
weft_error *weft_ranks_start(weft_ranks **ranks);
/* The ranks of a program's own communicator, as MPI_Comm_c2f gives it. The program has started MPI
 * with MPI_THREAD_MULTIPLE, and ends it. A process has one set of ranks at a time. */
weft_error *weft_ranks_join(int communicator, weft_ranks **ranks);
/* Call it after freeing the sessions that use the ranks. Ends MPI if weft started it. */
void weft_ranks_free(weft_ranks *ranks);

/* Spreads the sessions that are made with these options. Where the workers or the memory limit have
 * not been set, ranks on one machine share its cores and memory. */
void weft_options_spread(weft_options *options, weft_ranks *ranks);
/* These two may be called at any time, by one rank alone. */
int weft_ranks_count(const weft_ranks *ranks);
int weft_ranks_own(const weft_ranks *ranks);

/* Receives outputs in parts, on the ranks that computed them. `index` is among the run's outputs.
 * Both functions are called on the run's thread, and an error of theirs fails the run. */
typedef struct weft_part_sink {
    /* Every rank gets an output's type and shape. To have it whole, as usual, every rank clears
     * `*in_parts`. No part is taken until all these calls have returned on all ranks. */
    weft_error *(*offer)(void *context, size_t index, const weft_tensor *whole, bool *in_parts);
    /* Receives a vector of elements, from the row-major index `first` on. Each goes to one rank. */
    weft_error *(*take)(void *context, size_t index, int64_t first, const weft_tensor *part);
    void *context;
    uint64_t reserved[8];
} weft_part_sink;

/* As weft_session_run, but no rank need hold a whole output. One that is taken in parts gets only
 * its type and shape. Strings, sequences and outputs that have data are not offered, nor is
 * any under the option "batch". */
weft_error *weft_session_run_parts(weft_session *session, const weft_binding *inputs,
                                   size_t input_count, weft_binding *outputs, size_t output_count,
                                   const weft_part_sink *sink);

/* Takes this rank's error or NULL, and gives every rank the error of the first that has one. A rank
 * that has failed may call it in place of any other call, which then fails on the other ranks. */
weft_error *weft_ranks_agree(weft_ranks *ranks, weft_error *error);
/* For a program's end: fails every call of the other ranks until all have come here. `failure` is a
 * message or NULL, and the result is the first rank's that has one. */
weft_error *weft_ranks_leave(weft_ranks *ranks, const char *failure);
weft_error *weft_ranks_broadcast(weft_ranks *ranks, int root, void *data, size_t bytes);
/* Replaces each value by the largest that any rank has in its place. */
weft_error *weft_ranks_largest(weft_ranks *ranks, int64_t *values, int count);
/* Fails on every rank unless all give the same texts, and names the first that differs, as in
 * "--lr" or "input 'x'". A text may be NULL. Runs, batch jobs and trainers compare what they are
 * given. */
weft_error *weft_ranks_compare(weft_ranks *ranks, const char *const *names,
                               const char *const *texts, size_t count);

/* Batch jobs: a data set of any size goes through a model some rows at a time, into .npy files. */

typedef struct weft_batch_progress {
    int64_t rows;
    int64_t done;    /* the rows that are saved, those that were `resumed` among them */
    int64_t resumed; /* the rows that an earlier job had saved */
    /* An input whose file is newer than that job's, though its rows that are done are the same. */
    const char *modified_input;
    bool is_checking; /* an earlier job's rows are still being counted */
    bool is_complete;
    uint64_t reserved[8];
} weft_batch_progress;

typedef struct weft_batch_job {
    int64_t batch;              /* rows at a time */
    const weft_binding *inputs; /* whole, as from weft_tensor_map; converted within their kind */
    size_t input_count;
    const char *const *outputs; /* each has a row for each row of the inputs */
    const char *const *paths;
    size_t output_count;
    const char *state; /* a folder for the unfinished job, on the same disk as the paths */
    /* Unless NULL, called between batches, on the caller's thread. False stops the job. */
    bool (*watch)(const weft_batch_progress *progress, void *context);
    void *context;
    uint64_t reserved[8];
} weft_batch_job;

/* Starts the job, or goes on from where it stopped, failed or was killed. A change to the model or
 * to the rows that are done is an error. The files appear, and the state goes, when the job is
 * complete. `reached` is set after an error too. Ranks take the batches in turn, each with the
 * whole model, and while they run `done` is an estimate from this rank's share. */
weft_error *weft_batch_run(const weft_model *model, const weft_options *options,
                           const weft_batch_job *job, weft_batch_progress *reached);

/* Why the workers of a simulated run lose time. */
typedef enum weft_limit {
    WEFT_LIMIT_NONE = 0, /* they lose less than a tenth of it */
    WEFT_LIMIT_FEW_TASKS = 1,
    WEFT_LIMIT_CRITICAL_PATH = 2,
    WEFT_LIMIT_MEMORY = 3, /* the bandwidth that a rank's workers share */
    WEFT_LIMIT_NETWORK = 4,
    WEFT_LIMIT_SUBMISSION = 5,
    /* Where the ranks have GPUs, only their time counts, and these are further causes. */
    WEFT_LIMIT_GPU_LINK = 6,
    WEFT_LIMIT_GPU_MEMORY = 7, /* weights or tiles are evicted, and copied again */
    WEFT_LIMIT_LAUNCHES = 8,
    WEFT_LIMIT_CORES = 9 /* the GPUs wait for steps that run on the CPU */
} weft_limit;

/* What a run would take. See docs/predictions.md. Times are rough estimates for one CPU core. */
typedef struct weft_plan_info {
    int64_t stages, tasks, steps;
    double flops; /* a scalar function counts as the additions that it costs */
    double work_seconds;
    int64_t critical_path_tasks;
    double critical_path_seconds;
    double peak_bytes; /* of tensors, scratch memory and weights */
    double weight_bytes;
    double traffic_bytes;     /* that tasks read and write, outside their own scratch memory */
    bool is_cut_short;        /* planning stopped where it needed a computed value */
    bool counts_loops_once;   /* a loop's length is a computed value, or its shapes change */
    bool omits_backward_pass; /* always false */
    double planning_seconds;  /* which only a session's first run of these shapes takes */
    /* Of a simulation: the greatest cause of lost time, the node that loses the most by it, and
     * that loss as a share of all the workers' time. A long name starts with "...". */
    double limit_share;
    weft_limit limit;
    char limit_op[28], limit_node[56];
    uint64_t reserved[3];
} weft_plan_info;

/* Plans as weft_session_prepare does, but runs nothing and reads no weights. */
weft_error *weft_model_plan(const weft_model *model, const weft_options *options,
                            const weft_binding *inputs, size_t input_count, weft_plan_info *info);

/* The CUDA GPUs of one rank, all alike, by their peak speeds in a second. */
typedef struct weft_gpus {
    int count;
    /* The planner goes by these two, as on a real GPU. With 0, each is a guess. */
    int multiprocessors;
    double hertz;
    /* Of products. bfloat16 has the speed of float16, and `tf32_flops` may be 0. */
    double float32_flops, float64_flops, tf32_flops, float16_flops;
    double memory_bytes, memory_bytes_per_second;
    /* Each way. With 0 for the second, copies between GPUs pass through the host. */
    double host_bytes_per_second, peer_bytes_per_second;
    uint64_t reserved[8];
} weft_gpus;

/* Describes so many GPUs by the published figures of a kind: v100, a100, l40s, h100 or h200. */
weft_error *weft_gpus_of_kind(const char *kind, int count, weft_gpus *gpus);

/* Machines that a run could be spread over. Each rank has the options' workers and memory limit. */
typedef struct weft_cluster {
    int ranks;
    double flops_per_second; /* of one core, in float32 matrix products */
    double bytes_per_second; /* that a rank can send, and receive */
    double latency_seconds;
    /* What memory delivers to one core, or 0 for 10 GB/s; and to all the workers of a rank, or 0
     * for the sum of theirs and its GPUs' links, up to 200 GB/s. */
    double core_bytes_per_second, memory_bytes_per_second;
    const weft_gpus *gpus; /* of each rank, or NULL */
    const char *isa;       /* the cores' vector level, as weft_machine names it; NULL is avx512 */
    uint64_t reserved[4];
} weft_cluster;

typedef struct weft_rank_forecast {
    int64_t tasks;
    double busy_seconds; /* of all its CPU workers */
    double peak_bytes;   /* of tensors, scratch memory and weights; inputs stay in their files */
    double weight_bytes;
    double sent_bytes, received_bytes;
    /* Of all its GPUs, but for the peak, which is the fullest one's. */
    int64_t gpu_launches;
    double gpu_busy_seconds, gpu_peak_bytes;
    double to_gpus_bytes, from_gpus_bytes, between_gpus_bytes;
    uint64_t reserved[2];
} weft_rank_forecast;

/* As weft_model_plan, and predicts the run's time on the cluster by simulating its schedule.
 * `forecasts` has room for one for each rank. `seconds` includes `planning_seconds`. */
weft_error *weft_model_simulate(const weft_model *model, const weft_options *options,
                                const weft_binding *inputs, size_t input_count,
                                const weft_cluster *cluster, weft_plan_info *info,
                                weft_rank_forecast *forecasts, double *seconds);

/* Training. See docs/training.md. */

/* A recipe's settings have the names and the words of `weft train`'s flags: ("lr", "3e-4"). Each
 * "train" or "freeze" adds a pattern, and a switch such as "as-is" takes "on" or "off". After an
 * error the recipe is unchanged. */
typedef struct weft_recipe weft_recipe;

weft_error *weft_recipe_create(weft_recipe **recipe);
weft_error *weft_recipe_set(weft_recipe *recipe, const char *name, const char *value);
void weft_recipe_free(weft_recipe *recipe);

/* A data set. Its tensors share their first axis, but for scalars, and may be mapped files. */
typedef struct weft_data {
    const weft_binding *inputs;
    size_t input_count;
    const weft_tensor *target; /* may be NULL for a model that computes its own loss */
    uint64_t reserved[8];
} weft_data;

/* A trainer holds the weights that it changes and the optimiser's state. The model and the tensors'
 * data must outlive it, unchanged. It serves one thread at a time.
 * `recipe`, `options` and `validation` may be NULL. */
typedef struct weft_trainer weft_trainer;

weft_error *weft_trainer_create(const weft_model *model, const weft_recipe *recipe,
                                const weft_options *options, const weft_data *training,
                                const weft_data *validation, weft_trainer **trainer);
void weft_trainer_free(weft_trainer *trainer);

typedef struct weft_training {
    int64_t step, steps; /* how many are done, and how many the job has */
    int64_t steps_per_epoch;
    int64_t rows, rows_per_step;
    int64_t parameters; /* elements that have a gradient */
    size_t state_bytes;
    double loss, rate; /* of the last step that this trainer took, or NaN */
    int64_t seed;      /* the recipe's or the options'; or else a checkpoint's, or a new one */
    uint64_t reserved[7];
} weft_training;

weft_training weft_trainer_progress(const weft_trainer *trainer);
/* The initializers that change, by index from 0; false past the last. */
bool weft_trainer_variable_at(const weft_trainer *trainer, size_t index, weft_port *port,
                              bool *is_statistic);
/* What the user should know before the job starts; NULL past the last. */
const char *weft_trainer_warning_at(const weft_trainer *trainer, size_t index);

/* Takes the next step. A loss that is not finite is a WEFT_NUMERIC error. A failed step may leave
 * a state that is no good: the trainer then refuses to step or to save until it has resumed. */
weft_error *weft_trainer_step(weft_trainer *trainer);

typedef struct weft_score {
    double loss;
    double accuracy; /* the share of labels that are right; NaN unless the loss is cross-entropy */
    uint64_t reserved[8];
} weft_score;

/* Scores all the validation data, with Dropout and BatchNorm as in inference. */
weft_error *weft_trainer_validate(weft_trainer *trainer, weft_score *score);
/* Writes the model for inference, with its new weights. An archive gets only what changed. */
weft_error *weft_trainer_save(weft_trainer *trainer, const char *path);
/* Adds a checkpoint to a folder, which is made if needed, and keeps only it and the one before. */
weft_error *weft_trainer_checkpoint(weft_trainer *trainer, const char *folder);
/* Goes on from the folder's last good checkpoint, if it has any. `report` may be NULL. */
weft_error *weft_trainer_resume(weft_trainer *trainer, const char *folder, weft_report *report,
                                void *context);

/* Traces and profiles. A recorder times the tasks of every session whose options name it, and must
 * outlive those sessions. The strings that it gives live as long as it does. */

typedef struct weft_recorder weft_recorder;

typedef struct weft_profile {
    int64_t runs;
    double seconds;      /* from each run's first task to its last */
    int64_t bytes_moved; /* between the host's memory and the devices' */
    uint64_t reserved[8];
} weft_profile;

typedef struct weft_op_time {
    const char *op;
    int64_t steps;
    double seconds;
    uint64_t reserved[8];
} weft_op_time;

typedef struct weft_worker_time {
    const char *name, *kind;
    int id; /* its `tid` in a trace */
    int64_t tasks;
    double busy_seconds, idle_seconds;
    uint64_t reserved[8];
} weft_worker_time;

/* With a path, it also writes a trace in Chrome's format. */
weft_error *weft_recorder_create(const char *trace_path, weft_recorder **recorder);
/* As weft_recorder_create, called on every rank. Rank 0 writes the one trace, and each rank has its
 * own totals. */
weft_error *weft_recorder_create_for(weft_ranks *ranks, const char *trace_path,
                                     weft_recorder **recorder);
void weft_options_record(weft_options *options, weft_recorder *recorder);
/* Ends the trace, whose file appears only now. Reports whatever could not be recorded. */
weft_error *weft_recorder_finish(weft_recorder *recorder);
void weft_recorder_free(weft_recorder *recorder);

weft_profile weft_recorder_totals(weft_recorder *recorder);
/* By index from 0; false past the last. */
bool weft_recorder_op_at(weft_recorder *recorder, size_t index, weft_op_time *op);
bool weft_recorder_worker_at(weft_recorder *recorder, size_t index, weft_worker_time *worker);

/* Looking inside a model. Each _at function gives one item, by index from 0, and false or NULL
 * past the last. Strings belong to the model. ONNX's own domain is "". */

typedef struct weft_node_info {
    const weft_node *node;
    const char *name, *op, *domain;
    const char *const *inputs;
    size_t input_count;
    const char *const *outputs;
    size_t output_count;
    uint64_t reserved[8];
} weft_node_info;

bool weft_model_opset_at(const weft_model *model, size_t index, const char **domain, int *version);
const weft_port *weft_graph_input_at(const weft_graph *graph, size_t index);
const weft_port *weft_graph_output_at(const weft_graph *graph, size_t index);
bool weft_graph_constant_at(const weft_graph *graph, size_t index, weft_port *constant);
bool weft_graph_node_at(const weft_graph *graph, size_t index, weft_node_info *info);
/* `name`, unless NULL, receives the name of the body's attribute. */
const weft_graph *weft_node_body_at(const weft_node *node, size_t index, const char **name);
/* Allocates a copy of an initializer. */
weft_error *weft_graph_constant_copy(const weft_graph *graph, const char *name, weft_tensor *copy);

/* A node's attribute; or the fallback, or NULL, if it has none of that name and kind. */
int64_t weft_node_get_int(const weft_node *node, const char *name, int64_t fallback);
float weft_node_get_float(const weft_node *node, const char *name, float fallback);
const char *weft_node_get_string(const weft_node *node, const char *name, const char *fallback);
const int64_t *weft_node_get_ints(const weft_node *node, const char *name, size_t *count);
const float *weft_node_get_floats(const weft_node *node, const char *name, size_t *count);

/* Calls `unsupported` for each op, type and kind of value in the model that weft lacks; what
 * depends on shapes shows only in a session. Fails if the model is wrong, as with a cycle. */
weft_error *weft_model_survey(const weft_model *model, weft_report *unsupported, void *context);

/* Calls `line` for each line of the primitive graph, as the options (or NULL) rewrite it. `inputs`
 * is as for weft_model_export. */
weft_error *weft_model_primitives(const weft_model *model, const weft_options *options,
                                  const weft_binding *inputs, size_t input_count, weft_report *line,
                                  void *context);

/* Ops of your own. Their functions are called from any thread, several at once, and must give the
 * same for the same call. Zero what you do not use in the structs that define them. */

#define WEFT_MAX_OP_INPUTS 15

/* What an op's functions are given. An op with several outputs is called for each. Rules see whole
 * tensors and kernels see tiles, which are dense too. Only a kernel's `run` is given data. */
typedef struct weft_call {
    const weft_node *node; /* for its attributes */
    const weft_tensor *inputs;
    int input_count;
    int output_index;
    weft_tensor output;
    void *context; /* the op's */
    /* On a device, `data` is a cl_mem or a CUDA pointer, and the elements start so many bytes into
     * it. Work goes on `queue`, a cl_command_queue or a cudaStream_t, and is not waited for. */
    const int64_t *input_offsets;
    int64_t output_offset;
    void *queue;
    uint64_t reserved[8];
} weft_call;

/* How an output may be cut. All zeros computes it whole, in one call. */
typedef struct weft_tiling {
    int axes; /* any box of this many leading axes can be computed alone */
    /* How many of those axes each input has too, and is cut along. It is whole along its others. */
    int follows[WEFT_MAX_OP_INPUTS];
    double cost; /* roughly, the additions for one element of the output; it sizes the tasks */
    uint64_t reserved[8];
} weft_tiling;

typedef struct weft_kernel {
    const char *device; /* "cpu", "opencl" or "cuda" */
    int priority;       /* on each device, the highest that applies runs */
    weft_error *(*run)(const weft_call *call);
    bool (*applies)(const weft_call *call); /* optional */
    uint64_t reserved[8];
} weft_kernel;

typedef struct weft_op {
    const char *domain, *name, *description;
    int version; /* of the domain, from which on this serves; 0 is 1 */
    int input_count, output_count;
    /* Checks the inputs, and sets the type and the shape of `output`. */
    weft_error *(*shape)(const weft_call *call, weft_tensor *output);
    void (*tile)(const weft_call *call, weft_tiling *tiling); /* optional */
    const weft_kernel *kernels;
    size_t kernel_count;
    /* Optional: an op for each output. It takes the inputs, that output and its cotangent, and has
     * an output like each input: that input's cotangent. It needs no names, counts or shape rule.
     * Gradients of its own give second derivatives. */
    const struct weft_op *gradients;
    void *context;
    uint64_t reserved[8];
} weft_op;

/* Registers an op for the whole process. The op, and all that it points to, must never change. */
weft_error *weft_op_register(const weft_op *op);
/* Registers the ops of a shared library, which defines this list and ends it with NULL. */
weft_error *weft_plugin_load(const char *path);
extern const weft_op *const weft_plugin_ops[];

/* For a device's `run`: launches the kernel `entry` of this OpenCL C or CUDA source, which is
 * compiled once and cached, on `item_count` items or more, in groups of 256. Its arguments are a
 * buffer and its 64-bit offset for the output and for each input, and then `parameters`. */
weft_error *weft_call_launch(const weft_call *call, const char *source, int64_t item_count,
                             const void *parameters, size_t parameter_bytes);

/* What this build can do on this machine. Strings are static. In `types`, bit N is weft_dtype N. */

typedef struct weft_op_info {
    const char *name, *domain, *description;
    int since, until;  /* the opsets that this entry serves; `until` is 0 for no end */
    uint64_t types;    /* of the first input */
    bool has_gradient; /* false where the gradient is always zero, or is missing */
    bool is_custom;    /* a user's; one without a gradient cannot be differentiated */
    /* As docs/ops.md explains them: "T _ -> T" and "int axis". Both are "" for a user's op. */
    const char *signature, *attributes;
    uint64_t reserved[6];
} weft_op_info;

/* Every op lowers to primitives, and only those have kernels. */
typedef struct weft_kernel_info {
    const char *primitive, *device, *backend, *isa;
    uint64_t types;
    uint64_t reserved[8];
} weft_kernel_info;

typedef struct weft_machine_info {
    int cores; /* that this process may use */
    int default_workers, max_workers;
    const char *isa;
    size_t core_cache, shared_cache, memory; /* in bytes */
    int numa_nodes;
    bool has_opencl, has_cuda; /* in this build */
    uint64_t reserved[16];
} weft_machine_info;

typedef struct weft_device_info {
    const char *kind, *name;
    int units; /* multiprocessors or cores */
    size_t memory;
    uint64_t types;
    bool is_cpu;
    bool is_default; /* used when the options name no devices */
    uint64_t reserved[8];
} weft_device_info;

bool weft_op_at(size_t index, weft_op_info *info);
bool weft_kernel_at(size_t index, weft_kernel_info *info);
weft_machine_info weft_machine(void);
/* The OpenCL and CUDA devices. This loads their drivers. */
bool weft_device_at(size_t index, weft_device_info *info);
/* Loads the LLVM that compiles fused loops, and gives the name of its file, which lasts as long as
 * the process. An error says why there is none, and runs then interpret those loops. */
weft_error *weft_compiler(const char **file);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
