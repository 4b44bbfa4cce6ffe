foreach name : ['config', 'csv', 'frames', 'link', 'tracker'] + (federated ? ['aggregator'] : [])
    executable('fuzz_' + name, name + '.c', link_args: '-fsanitize=fuzzer',
               dependencies: [internal_dep] + (name == 'csv' ? [csv_dep] : []))
endforeach
