/* Finds the distinct GPU kernels that a model needs for many shapes, and compiles them in one go.
 * The plans are made on all of the model's threads, and are dropped at once. */
#ifndef TOMBAC_RUNTIME_SIZES_SURVEY_H
#define TOMBAC_RUNTIME_SIZES_SURVEY_H

#include "base/hash_table.h"
#include "runtime/model/model.h"

enum { TBI_SURVEY_BATCH = 64, TBI_SURVEY_TIE_SETS = 2 };

typedef struct tbi_surveyed {
    tb_graph *graph;
    tbi_openness open;
    bool is_probe; /* its outputs are not the model's, and so have no ties */
} tbi_surveyed;

/* Set the fields up to `ties`, and leave the rest zero. */
typedef struct tbi_survey {
    tb_model *model;
    int most_kernels; /* one more is TB_ERROR_UNSUPPORTED */
    /* Each graph is planned with no ties, and with each of these that is not NULL and fits it. */
    const int *ties[TBI_SURVEY_TIE_SETS];

    tbi_arena arena;
    TBI_LIST(tbi_compile_job) jobs; /* without those whose code a saved model has brought along */
    tbi_hash_table sources;         /* of the jobs */
    int waiting_count;
    tbi_surveyed waiting[TBI_SURVEY_BATCH];
} tbi_survey;

/* Takes over the graph, also when this fails. It may be planned later. */
tb_status tbi_survey_add(tbi_survey *survey, tbi_surveyed surveyed);
/* Plans what is still waiting, and gives each job its function. After a failure to add, it serves
 * the jobs that were found until then. */
tb_status tbi_survey_compile(tbi_survey *survey);
/* Also releases the jobs' functions. */
void tbi_survey_free(tbi_survey *survey);

/* Builds the graph of a run that would fetch the recipe's elements, and adds its probes to the
 * survey. On success the caller has to free the whole graph, and to add or free its last stage.
 * `building` is held. */
tb_status tbi_model_rehearse(tbi_survey *survey, const struct tbi_recipe *recipe, tb_graph **whole,
                             tbi_surveyed *last);

#endif
