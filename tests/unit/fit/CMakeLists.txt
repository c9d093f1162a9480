octile_unit_test(fit_tests FitTest.cpp RegretTest.cpp TimingsTest.cpp MLIR LINK octile_fitter)
