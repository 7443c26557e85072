"""Scripts that the target's interpreter runs. They import no nxpatch and only observe."""
