/* A node's attributes under their permanent names. What follows from the shapes is not stored. */
#ifndef TOMBAC_FORMATS_TOMBAC_ATTRIBUTES_H
#define TOMBAC_FORMATS_TOMBAC_ATTRIBUTES_H

#include "formats/tombac/container.h"
#include "graph/graph.h"
#include "tombac/model.h"

void tbi_write_attributes(tbi_container *container, const tbi_node *node, Tbi__Saved__Node *saved);
/* Fills `attr` of a node that has its op, dtype and shape. */
tb_status tbi_read_attributes(const Tbi__Saved__Node *saved, tbi_node *node);

/* The position of `name` among `names`, some of which may be NULL; -1 if it is not there. */
int tbi_find_name(const char *name, int count, const char *const *names);
/* Indexed by tb_precision. */
extern const char *const tbi_precision_names[TB_PRECISION_BF16 + 1];

#endif
