# The examples see only what the shared library exports.
check_PROGRAMS += examples/classifier examples/first examples/gaussian_process examples/ode \
	examples/perceptron examples/seismic

examples_classifier_LDADD = libweft.la -lm
examples_classifier_LDFLAGS = -no-install
examples_first_LDADD = libweft.la
examples_first_LDFLAGS = -no-install
examples_gaussian_process_LDADD = libweft.la -lm
examples_gaussian_process_LDFLAGS = -no-install
examples_ode_LDADD = libweft.la -lm
examples_ode_LDFLAGS = -no-install
examples_perceptron_LDADD = libweft.la -lm
examples_perceptron_LDFLAGS = -no-install
examples_seismic_LDADD = libweft.la -lm
examples_seismic_LDFLAGS = -no-install

# A plug-in, which tests/python/test_plugin.py builds as its users would.
EXTRA_DIST += examples/distance_op.c
# A program with its own MPI, which tests/python/test_ranks.py builds.
EXTRA_DIST += examples/ranks.c examples/job.sbatch
