/* An MPI program that splits its ranks into two teams, and has each factor a matrix of its own.
 *
 *   mpicc ranks.c $(pkg-config --cflags --libs weft) -lm && mpirun -n 4 ./a.out */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "weft.h"

enum { SIZE = 800 };

static void check(weft_error *error)
{
    if (!error)
        return;
    (void)fprintf(stderr, "%s\n", weft_error_text(error));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static weft_model *build_model(void)
{
    weft_model *model = NULL;
    check(weft_model_create(20, &model));
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "a", WEFT_FLOAT64, "n,n");
    weft_graph_node(graph, "ai.weft.Cholesky", WEFT_NAMES("a"), WEFT_NAMES("l"));
    weft_graph_output(graph, "l", WEFT_FLOAT64, "n,n");
    return model;
}

/* The factor of scale^2 (1 + min(i, j)) has `scale` all over its lower triangle. */
static void factor(weft_session *session, int team, double scale, bool speaks)
{
    weft_binding a = {"a", {WEFT_FLOAT64, {2, {SIZE, SIZE}}}}, l = {"l"};
    check(weft_tensor_allocate(&a.tensor));
    double *elements = a.tensor.data;
    for (int i = 0; i < SIZE; i++)
        for (int j = 0; j < SIZE; j++)
            elements[i * SIZE + j] = scale * scale * (1 + fmin(i, j));

    /* A failure on one rank is an error on all, and leaves the session fit for the next run. */
    elements[SIZE * SIZE / 2 + SIZE / 2] *= -1;
    weft_error *error = weft_session_run(session, &a, 1, &l, 1);
    if (speaks)
        printf("team %d: %s\n", team, weft_error_text(error));
    weft_error_free(error);

    elements[SIZE * SIZE / 2 + SIZE / 2] *= -1;
    check(weft_session_run(session, &a, 1, &l, 1));
    double sum = 0;
    for (int i = 0; i < SIZE * SIZE; i++)
        sum += weft_tensor_get(&l.tensor, i);
    if (speaks)
        printf("team %d: the mean of the factor's triangle is %g\n", team,
               2 * sum / (SIZE * (SIZE + 1.0)));
    weft_tensor_free(&a.tensor);
    weft_tensor_free(&l.tensor);
}

int main(int argc, char **argv)
{
    int level = 0, world_rank = 0;
    MPI_Comm team;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, 0, &team);

    weft_ranks *ranks = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_model *model = build_model();
    check(weft_ranks_join(MPI_Comm_c2f(team), &ranks));
    check(weft_options_create(&options));
    weft_options_spread(options, ranks);
    check(weft_session_create(model, options, &session));
    factor(session, world_rank % 2, 2 + world_rank % 2, weft_ranks_own(ranks) == 0);

    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
    weft_ranks_free(ranks);
    MPI_Comm_free(&team);
    MPI_Finalize();
    return 0;
}
