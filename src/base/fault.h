/* What a kernel can find wrong with its data. It stores the code in its stream's 32-bit fault
 * word and carries on within bounds; the next synchronisation reports it. */
#ifndef TOMBAC_BASE_FAULT_H
#define TOMBAC_BASE_FAULT_H

#include "tombac/base.h"

typedef enum tbi_fault {
    TBI_FAULT_NONE,
    TBI_FAULT_INDEX,
    TBI_FAULT_NEGATIVE_COUNT,
    TBI_FAULT_OUTPUT_SIZE
} tbi_fault;

/* TB_OK for none, else TB_ERROR_DATA with the message set. */
tb_status tbi_fault_status(uint32_t fault);

#endif
