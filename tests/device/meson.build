if not check.found()
    subdir_done()
endif

stand_in_folder = meson.current_build_dir()
stand_in = shared_library('cuda', 'stand_in.c', soversion: '1', include_directories: includes,
                          dependencies: threads)
cuda_program = files('program.c')

device_sources = files('main.c', 'test_gpu.c', 'test_no_gpu.c', 'test_stand_in.c', 'twin.c',
                       '../support/job.c', '../support/pki.c', '../support/reference.c',
                       '../support/require.c', '../support/trial.c')
toolkit = []
foreach folder : ['/usr/include', '/opt/cuda/include', '/usr/local/cuda/include']
    if import('fs').exists(folder / 'cuda.h')
        toolkit = ['-idirafter', folder]
    endif
endforeach
if toolkit.length() > 0
    device_sources += files('signatures.c')
else
    message('There is no cuda.h to check the declarations of the CUDA driver against.')
endif

test_device = executable('test_device', device_sources, cuda_program, c_args: toolkit,
                         include_directories: include_directories('..'),
                         dependencies: [internal_dep, check, libm])
test('device', test_device, args: 'stand_in', env: {'LD_LIBRARY_PATH': stand_in_folder},
     depends: stand_in, timeout: 900)
test('device_machine', test_device, args: 'machine', timeout: 900)
