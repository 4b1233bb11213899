#include "tests/property/exports.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/property/instance.h"
#include "tests/property/model.h"
#include "tests/support/harness.h"

/* The ops that each op's export holds: always the first of its list, and otherwise only those
 * listed or in PLUMBING. NULL says that it has no standard form. A standard op is exported as
 * itself, and needs no entry. */
#define BY_COLUMNS                                                                                 \
    "Loop Add And Concat Div Equal Gather Less LessOrEqual Mul Slice Sub Transpose Where"
#define BY_PIVOTING BY_COLUMNS " Abs ArgMax Cast GatherElements Neg Xor"
#define BY_REFLECTION BY_COLUMNS " MatMul ReduceSum Sqrt"
static const struct exported_op {
    const char *op, *holds;
} exported_ops[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", "Gather Less Slice Where"},
    {"ai.onnx.ml.Binarizer", "Less Cast"},
    {"ai.onnx.ml.LabelEncoder",
     "Gather Add And Concat Equal GatherElements LessOrEqual Min Or Slice Sub TopK Where Xor"},
    {"ai.onnx.ml.TreeEnsemble",
     "ScatterElements Add Cast Equal Gather GatherElements Less Mul Slice Sub Where"},
    {"ai.onnx.preview.FlexAttention", "Softmax MatMul Mul Transpose"},
    {"ai.onnx.preview.training.Adagrad", "Sqrt Add Cast Div Mul Sub"},
    {"ai.onnx.preview.training.Adam", "Sqrt Abs Add Cast Div Equal Exp Less Log Mul Neg Sub Where"},
    {"ai.onnx.preview.training.Momentum", "Sub Add Cast Less Mul Where"},
    {"ai.weft.ApplyCotangent", "Mul"},
    {"ai.weft.Cholesky", BY_COLUMNS " Sqrt"},
    {"ai.weft.Diagonal", "Reshape Slice"},
    {"ai.weft.Eigh", NULL},
    {"ai.weft.Expm", BY_PIVOTING " Ceil Log MatMul Max Min Pow ReduceMax ReduceSum"},
    {"ai.weft.Inverse", BY_PIVOTING},
    {"ai.weft.Lstsq", BY_REFLECTION " Abs ReduceMax"},
    {"ai.weft.QR", BY_REFLECTION},
    {"ai.weft.SVD", NULL},
    {"ai.weft.SlogDet", BY_PIVOTING " Log ReduceProd ReduceSum Sign"},
    {"ai.weft.Solve", BY_PIVOTING},
    {"ai.weft.TriangularSolve", BY_COLUMNS},
    {"ai.weft.Erfc", "Erf Sub"},
    {"ai.weft.Expm1", "Exp Abs Div Equal Less Log Mul Sub Where"},
    {"ai.weft.FloorDiv", "Div Add Cast Equal Less Mod Mul Round Sign Sub Where Xor"},
    {"ai.weft.Log1p", "Log Abs Add Div Equal Less Mul Sub Where"},
    {"ai.weft.RoundAway", "Round Abs Add Div Equal Sign Sub Where"},
    {"ai.weft.Rsqrt", "Sqrt Div"},
};
#define PLUMBING "Expand Identity Reshape"

static bool has_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = words; (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static void expect_same_ops(const weft_graph *original, const weft_graph *exported)
{
    weft_node_info got, given;
    size_t next = 0;
    for (size_t i = 0; weft_graph_node_at(exported, i, &got); i++) {
        bool found = !strcmp(got.op, "Constant"); /* those move to the front */
        while (!found && weft_graph_node_at(original, next++, &given))
            found = !strcmp(got.op, given.op) && !strcmp(got.outputs[0], given.outputs[0]);
        if (!found)
            FAIL("the export has a node %s that the model has not", got.op);
    }
}

static const struct exported_op *export_entry_of(const op_case *test)
{
    for (size_t i = 0; i < COUNT_OF(exported_ops); i++)
        if (!strcmp(exported_ops[i].op, test->op))
            return &exported_ops[i];
    return NULL;
}

static void expect_ops(const op_case *test, weft_model *model, weft_model *exported, bool is_empty)
{
    const char *holds = export_entry_of(test) ? export_entry_of(test)->holds : NULL, *domain = NULL;
    int version = 0;
    if (!weft_model_opset_at(model, 1, &domain, &version))
        expect_same_ops(weft_model_graph(model), weft_model_graph(exported));
    if (!strchr(test->op, '.') || strstr(test->op, ".Gradient"))
        return;
    if (!holds) {
        FAIL("%s has no line in exported_ops", test->op);
        return;
    }
    weft_node_info node;
    bool has_first = is_empty;
    for (size_t i = 0; weft_graph_node_at(weft_model_graph(exported), i, &node); i++) {
        has_first |= has_word(holds, node.op) && strstr(holds, node.op) == holds;
        if (!has_word(holds, node.op) && !has_word(PLUMBING, node.op))
            FAIL("the export of %s holds %s", test->op, node.op);
    }
    CU_ASSERT(has_first);
}

/* An input that the case chose, such as a list of axes, is given by value only if it has to be. */
static weft_error *export_trial(trial *t, const weft_model *model, const char *path)
{
    weft_binding *inputs = trial_alloc(t, (size_t)t->top.inputs.count + 1, sizeof *inputs);
    weft_error *error = NULL;
    for (int known = 0; known < 3 && (!known || weft_error_code(error) == WEFT_UNSUPPORTED);
         known++) {
        size_t count = 0;
        for (int i = 0; i < t->top.inputs.count; i++) {
            const array *x = t->top.inputs.items[i];
            inputs[count] = (weft_binding){x->name, tensor_of(t, x)};
            if (known < (x->seed ? 2 : 1))
                inputs[count].tensor.data = NULL;
            count += x->fed;
        }
        weft_error_free(error);
        error = weft_model_export(model, inputs, count, path);
        if (!error)
            break;
    }
    return error;
}

static void keep_tensors(const char *folder, const char *kind, const weft_binding *list,
                         size_t count)
{
    for (size_t i = 0; folder && i < count; i++) {
        char path[1100];
        (void)snprintf(path, sizeof path, "%s/%s-%s.npy", folder, kind, list[i].name);
        ASSERT_OK(weft_tensor_save(path, &list[i].tensor));
    }
}

static verdict run_export(instance *made, const weft_model *exported, const char *folder)
{
    trial *t = &made->trial;
    size_t input_count = weft_model_input_count(exported);
    size_t output_count = weft_model_output_count(exported);
    weft_binding *inputs = trial_alloc(t, input_count + output_count, sizeof *inputs);
    weft_binding *outputs = inputs + input_count;
    for (size_t i = 0; i < input_count; i++)
        for (int j = 0; j < t->top.inputs.count; j++)
            if (!strcmp(t->top.inputs.items[j]->name, weft_model_input(exported, i)->name))
                inputs[i] = (weft_binding){t->top.inputs.items[j]->name,
                                           tensor_of(t, t->top.inputs.items[j])};
    for (size_t i = 0; i < output_count; i++)
        outputs[i].name = weft_model_output(exported, i)->name;
    weft_session *session = NULL;
    ASSERT_OK(weft_session_create(exported, NULL, &session));
    ASSERT_OK(weft_session_run(session, inputs, input_count, outputs, output_count));
    verdict v = instance_judge(made, outputs);
    if (v.outcome == AGREES) {
        keep_tensors(folder, "input", inputs, input_count);
        keep_tensors(folder, "output", outputs, output_count);
    }
    for (size_t i = 0; i < output_count; i++)
        weft_tensor_free(&outputs[i].tensor);
    weft_session_free(session);
    return v;
}

/* False where the trial has no export, because its shapes are not fixed. */
static bool check_export(const property *property, uint64_t seed)
{
    instance *made = instance_make(property, (script){seed, property->order});
    const char *kept = getenv("WEFT_TEST_EXPORTS");
    char folder[1024], path[1100];
    (void)snprintf(folder, sizeof folder, "%s/%s-%d-%x", kept ? kept : test_folder(),
                   property->test->op, property->order, (unsigned)seed);
    (void)snprintf(path, sizeof path, "%s/model.onnx", folder);
    CU_ASSERT_EQUAL(mkdir(folder, 0777), 0);

    weft_model *model = NULL, *exported = NULL;
    for (int i = 0; i < made->trial.top.outputs.count; i++)
        made->trial.top.outputs.items[i]->declared = true; /* as ONNX's checker demands */
    ASSERT_OK(model_of(&made->trial, &model));
    if (property->order)
        ASSERT_OK(instance_differentiate(made, model));
    weft_error *error = export_trial(&made->trial, model, path);
    if (error && weft_error_code(error) == WEFT_UNSUPPORTED &&
        strstr(weft_error_text(error), "shape")) {
        weft_error_free(error);
    } else {
        ASSERT_OK(error);
        ASSERT_OK(weft_model_load(path, &exported));
        const char *domain = NULL;
        CU_ASSERT(!weft_model_opset_at(exported, 1, &domain, &(int){0}));
        if (!property->order)
            expect_ops(property->test, model, exported, !made->trial.top.outputs.items[0]->count);
        verdict v = run_export(made, exported, kept ? folder : NULL);
        if (v.outcome == DIFFERS)
            FAIL("%s: %s", folder, v.why);
    }
    bool was_exported = exported;
    weft_model_free(exported);
    weft_model_free(model);
    instance_free(made);
    return was_exported;
}

static void check_refusal(const op_case *test)
{
    instance *made = instance_make(&(property){build_alone, test}, (script){test_random()});
    char path[1100];
    (void)snprintf(path, sizeof path, "%s/refused.onnx", test_folder());
    weft_model *model = NULL;
    ASSERT_OK(model_of(&made->trial, &model));
    weft_error *error = export_trial(&made->trial, model, path);
    CU_ASSERT_EQUAL_FATAL(weft_error_code(error), WEFT_UNSUPPORTED);
    CU_ASSERT_PTR_NOT_NULL(strstr(weft_error_text(error), strrchr(test->op, '.') + 1));
    CU_ASSERT_PTR_NOT_NULL(strstr(weft_error_text(error), "split the model there"));
    weft_error_free(error);
    weft_model_free(model);
    instance_free(made);
}

void check_exports(void)
{
    const op_case *test = op_case_find(test_name());
    if (export_entry_of(test) && !export_entry_of(test)->holds) {
        check_refusal(test);
        return;
    }
    int wanted = (test->traits & HAS_BODY ? 8 : 2) / (test_quick() ? 2 : 1);
    for (int order = 0; order <= (op_case_has_gradient(test) ? 2 : 0); order++) {
        int done = 0;
        for (uint64_t i = 0; i < 8 * (uint64_t)wanted && done < wanted; i++)
            done += check_export(&(property){build_alone, test, order},
                                 mix(mix(test_random(), i), (uint64_t)order));
        CU_ASSERT_EQUAL(done, wanted);
    }
}
