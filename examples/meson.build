csv_dep = declare_dependency(sources: files('csv.c'), include_directories: include_directories('.'),
                             dependencies: libm)

logistic_regression = executable('logistic_regression', 'logistic_regression.c',
                                 dependencies: [tutti_dep, csv_dep])
