// All kernels. Each .c file here builds them for one kind of processor, with its flags in setup.py.

#include "vectors.h"
#include "scratch.h"
#include "quantizing.h"
#include "packing.h"
#include "products.h"
#include "attention.h"
#include "layer.h"
#include "logits.h"
#include "sampling.h"

// Raise it here and in library.py with any change of a signature or a struct.
const long interface_version = 1;
