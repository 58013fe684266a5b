/* What a card is called. The driver and NVML must agree on this, whatever their numbering.
 * A card's identity depends only on its position in GPUSIM_DEVICES. */
#ifndef SIM_CARD_H
#define SIM_CARD_H

#include <stdint.h>

#define CARD_NAME "Simulated H100"
enum { CARD_UUID_TEXT = 41 }; /* "GPU-", 36 characters and the terminator */

void card_uuid(int card, uint8_t uuid[16]);
void card_uuid_text(int card, char text[CARD_UUID_TEXT]);
int card_pci_bus(int card);

/* These return -1 when no card matches. A UUID may be cut short as long as it stays unique. */
int card_by_uuid(const char *prefix);
int card_by_pci_id(const char *id);

#endif
