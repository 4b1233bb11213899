/* Training through the C API. tests/python/test_train*.py test the command, against PyTorch. */
#include <math.h>

#include "base/shape.h"
#include "tests/support/model_text.h"

enum { ROWS = 4 };

typedef struct fit {
    weft_model *model;
    weft_trainer *trainer;
    float x[ROWS][2], y[ROWS][2];
} fit;

/* y = x * w from w = (1, 1), towards (3, -1). Each step of this descent halves the distance. */
static void start_fit(fit *fit, const char *steps)
{
    *fit = (struct fit){text_model("", "y")};
    weft_graph *graph = weft_model_graph(fit->model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "rows,2");
    weft_graph_constant(graph, "w", &(weft_tensor){WEFT_FLOAT32, *SHAPE(2), (float[]){1, 1}});
    text_nodes(graph, "y=Mul(x,w)");
    for (int row = 0; row < ROWS; row++) {
        fit->x[row][0] = fit->x[row][1] = row % 2 ? 1 : -1;
        fit->y[row][0] = 3 * fit->x[row][0];
        fit->y[row][1] = -fit->x[row][1];
    }
    weft_recipe *recipe = NULL;
    ASSERT_OK(weft_recipe_create(&recipe));
    const char *const *settings =
        WEFT_NAMES("loss", "mse", "optimizer", "sgd", "lr", "0.5", "batch", "2", "steps", steps);
    for (; *settings; settings += 2)
        ASSERT_OK(weft_recipe_set(recipe, settings[0], settings[1]));
    ASSERT_FAILS(weft_recipe_set(recipe, "lr", "0,25"), "lr: expected a number");
    ASSERT_FAILS(weft_recipe_set(recipe, "rate", "1"), "no setting 'rate'");
    weft_data data = {&(weft_binding){"x", {WEFT_FLOAT32, *SHAPE(ROWS, 2), fit->x}}, 1,
                      &(weft_tensor){WEFT_FLOAT32, *SHAPE(ROWS, 2), fit->y}};
    ASSERT_OK(weft_trainer_create(fit->model, recipe, NULL, &data, &data, &fit->trainer));
    weft_recipe_free(recipe);
}

static void end_fit(fit *fit)
{
    weft_trainer_free(fit->trainer);
    weft_model_free(fit->model);
}

TEST(train, steps_validates_and_saves)
{
    fit fit;
    start_fit(&fit, "3");
    for (int step = 0; step < 3; step++) {
        ASSERT_OK(weft_trainer_step(fit.trainer));
        CU_ASSERT_EQUAL(weft_trainer_progress(fit.trainer).loss, pow(4, 1 - step));
    }
    ASSERT_FAILS(weft_trainer_step(fit.trainer), "all 3 steps are done");
    weft_score score;
    ASSERT_OK(weft_trainer_validate(fit.trainer, &score));
    CU_ASSERT(score.loss == 0.0625 && isnan(score.accuracy));

    weft_model *trained = NULL;
    weft_tensor w = {0};
    ASSERT_OK(weft_trainer_save(fit.trainer, test_path("trained.onnx")));
    ASSERT_OK(weft_model_load(test_path("trained.onnx"), &trained));
    ASSERT_OK(weft_graph_constant_copy(weft_model_graph(trained), "w", &w));
    CU_ASSERT(weft_tensor_get(&w, 0) == 2.75 && weft_tensor_get(&w, 1) == -0.75);
    weft_tensor_free(&w);
    weft_model_free(trained);
    end_fit(&fit);
}

TEST(train, one_job_at_a_time_has_a_folder)
{
    const char *folder = test_path("new/[folder]");
    fit first, second;
    start_fit(&first, "2");
    start_fit(&second, "2");
    ASSERT_OK(weft_trainer_step(first.trainer));
    ASSERT_OK(weft_trainer_checkpoint(first.trainer, folder));
    ASSERT_FAILS(weft_trainer_resume(second.trainer, folder, NULL, NULL), "another job");
    end_fit(&first);
    ASSERT_OK(weft_trainer_resume(second.trainer, folder, NULL, NULL));
    ASSERT_OK(weft_trainer_step(second.trainer));
    weft_training progress = weft_trainer_progress(second.trainer);
    CU_ASSERT(progress.step == 2 && progress.loss == 1);
    end_fit(&second);
}

TEST(train, a_spoiled_state_is_never_written_and_resuming_mends_it)
{
    fit fit;
    start_fit(&fit, "9");
    ASSERT_OK(weft_trainer_step(fit.trainer));
    ASSERT_OK(weft_trainer_checkpoint(fit.trainer, test_folder()));
    struct fit good = fit;
    for (int row = 0; row < ROWS; row++)
        fit.y[row][0] = INFINITY;
    ASSERT_FAILS(weft_trainer_step(fit.trainer), "step 2: the loss is not finite");
    fit = good;
    ASSERT_FAILS(weft_trainer_step(fit.trainer), "cannot be used");
    ASSERT_FAILS(weft_trainer_checkpoint(fit.trainer, test_folder()), "cannot be used");
    ASSERT_FAILS(weft_trainer_save(fit.trainer, test_path("trained.onnx")), "cannot be used");
    ASSERT_OK(weft_trainer_resume(fit.trainer, test_folder(), NULL, NULL));
    ASSERT_OK(weft_trainer_step(fit.trainer));
    CU_ASSERT_EQUAL(weft_trainer_progress(fit.trainer).loss, 1);
    end_fit(&fit);
}
